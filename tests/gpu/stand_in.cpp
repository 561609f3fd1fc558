// A card's caching allocator in place of torch's CPU allocator. It counts as CUDA's does, and fails past a capacity.
// Blocks are mapped straight from the system, so that malloc's figures know nothing of them.
#include <c10/core/Allocator.h>
#include <sys/mman.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

namespace {

constexpr size_t kBlock = 512, kPage = 4096, kSlab = 64 * kPage;
constexpr double kMiB = 1 << 20;

struct Figures {  // stand_in.py has the same fields
  size_t total, outside, allowed, allocated, peak, reserved, peak_reserved;
};

Figures figures;
auto& lock = *new std::mutex;  // never destroyed, since tensors are freed until the process ends
auto& sizes = *new std::map<void*, size_t>;
auto& cached = *new std::map<size_t, std::vector<void*>>;
auto& in_slabs = *new std::map<char*, size_t>;  // small blocks in use, by the start of their slab
char* slab = nullptr;
size_t slab_left = 0;

size_t in_pages(size_t size) { return (size + kPage - 1) / kPage * kPage; }

size_t& users_of_slab(void* block) { return std::prev(in_slabs.upper_bound(static_cast<char*>(block)))->second; }

void unreserve(void* pages, size_t size) {
  munmap(pages, size);
  figures.reserved -= size;
}

void empty_cache() {
  for (auto& [size, blocks] : cached) {
    if (size <= kPage) {
      std::erase_if(blocks, [](void* block) { return users_of_slab(block) == 0; });
    } else {
      for (void* block : blocks) unreserve(block, in_pages(size));
      blocks.clear();
    }
  }
  for (auto [start, users] : in_slabs) {
    if (users == 0) unreserve(start, kSlab);
  }
  std::erase_if(in_slabs, [](auto& entry) { return entry.second == 0; });
  if (!in_slabs.contains(slab)) slab_left = 0;
}

[[noreturn]] void refuse(size_t size) {
  char allowed[64] = "", text[512];
  if (figures.allowed < figures.total) snprintf(allowed, sizeof allowed, "%.2f MiB allowed; ", figures.allowed / kMiB);
  snprintf(text, sizeof text,
           "CUDA out of memory. Tried to allocate %.2f MiB. GPU 0 has a total capacity of %.2f MiB of which %.2f MiB "
           "is free. %sOf the allocated memory %.2f MiB is allocated by PyTorch, and %.2f MiB is reserved by PyTorch "
           "but unallocated.",
           size / kMiB, figures.total / kMiB, (figures.total - figures.outside - figures.reserved) / kMiB, allowed,
           figures.allocated / kMiB, (figures.reserved - figures.allocated) / kMiB);
  C10_THROW_ERROR(OutOfMemoryError, text);
}

char* reserve(size_t size) {
  size_t most = std::min(figures.allowed, figures.total - figures.outside);
  if (figures.reserved + size > most) empty_cache();
  if (figures.reserved + size > most) refuse(size);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) refuse(size);
  figures.reserved += size;
  figures.peak_reserved = std::max(figures.peak_reserved, figures.reserved);
  return static_cast<char*>(pages);
}

void* take(size_t size) {
  if (auto& blocks = cached[size]; !blocks.empty()) {
    void* block = blocks.back();
    blocks.pop_back();
    return block;
  }
  if (size > kPage) return reserve(in_pages(size));
  if (slab_left < size) {
    slab = reserve(kSlab);
    slab_left = kSlab;
    in_slabs[slab] = 0;
  }
  slab_left -= size;
  return slab + slab_left;
}

void give_back(void* block) {
  if (!block) return;
  std::lock_guard guard(lock);
  size_t size = sizes[block];
  figures.allocated -= size;
  if (size <= kPage) users_of_slab(block) -= 1;
  cached[size].push_back(block);
}

struct Card : c10::Allocator {
  c10::DataPtr allocate(size_t wanted) override {
    void* block = nullptr;
    if (size_t size = (wanted + kBlock - 1) / kBlock * kBlock) {
      std::lock_guard guard(lock);
      block = take(size);
      sizes[block] = size;
      if (size <= kPage) users_of_slab(block) += 1;
      figures.allocated += size;
      figures.peak = std::max(figures.peak, figures.allocated);
    }
    return {block, block, give_back, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return give_back; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

}  // namespace

extern "C" Figures* install() {
  c10::SetAllocator(c10::kCPU, new Card, /*priority=*/1);
  return &figures;
}

extern "C" void release_cached() {
  std::lock_guard guard(lock);
  empty_cache();
}
