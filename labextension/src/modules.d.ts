/** BokehJS's main file as text: see rspack.config.cjs. */
declare module "bokeh-source" {
  const source: string;
  export default source;
}
