// Added to @jupyter/builder's own configuration.
const fs = require("node:fs");
const path = require("node:path");

const BOKEH = path.join(__dirname, "node_modules/@bokeh/bokehjs");

/** The folders of a package and of all that it needs at run time. */
function withDependencies(folder, found = new Set()) {
  found.add(folder);
  const manifest = path.join(folder, "package.json");
  const roots = require("node:module").createRequire(manifest).resolve.paths("any");
  for (const name of Object.keys(require(manifest).dependencies ?? {})) {
    const dependency = roots.map((root) => path.join(root, name)).find(fs.existsSync);
    if (!name.startsWith("@types/") && !found.has(dependency)) withDependencies(dependency, found);
  }
  return found;
}

function notice(folder) {
  const { name, license } = require(path.join(folder, "package.json"));
  const files = fs.readdirSync(folder).filter((file) => /^(mit-)?(licen[cs]e|notice|copying)/i.test(file));
  const texts = files.map((file) => fs.readFileSync(path.join(folder, file), "utf8").trim());
  return [`${name} (${license ?? "see below"})`, ...texts].join("\n\n");
}

// BokehJS comes as one built file, so the builder's own list of licences cannot see the packages inside it.
const bokehNotices = {
  apply(compiler) {
    compiler.hooks.thisCompilation.tap("BokehNotices", (compilation) => {
      const text = [...withDependencies(BOKEH)].map(notice).join(`\n\n${"=".repeat(79)}\n\n`);
      compilation.emitAsset("bokehjs-licenses.txt", new compiler.rspack.sources.RawSource(`${text}\n`));
    });
  },
};

module.exports = {
  resolve: {
    extensions: [".ts", ".js"],
    alias: { "bokeh-source": path.join(BOKEH, "build/js/bokeh.min.js") },
  },
  // The view's style sheet lies outside this folder, where its loaders would not be found.
  resolveLoader: { modules: [path.join(__dirname, "node_modules")] },
  module: {
    rules: [
      {
        test: /\.ts$/,
        loader: "builtin:swc-loader",
        options: { jsc: { parser: { syntax: "typescript" }, target: "es2022" } },
      },
      { test: /bokeh\.min\.js$/, type: "asset/source" },
    ],
  },
  performance: { hints: false },
  plugins: [bokehNotices],
};
