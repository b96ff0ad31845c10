#include "io/local/source.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <deque>
#include <filesystem>
#include <mutex>

#include "base/errors.h"
#include "io/descriptor.h"
#include "io/file_stamp.h"
#include "io/opened_files.h"

namespace tensorgraft {
namespace {

constexpr std::size_t pooled_descriptors = 64;
constexpr std::size_t largest_pipe_bytes = 256 << 20;

using DescriptorPtr = std::shared_ptr<const Descriptor>;

DescriptorPtr open_for_reading(const std::string& path, const std::string& name) {
  auto file = std::make_shared<const Descriptor>(path, O_RDONLY, name);
  // This doubles the kernel's read-ahead, which threads that take blocks in turn would outrun.
  ::posix_fadvise(file->number(), 0, 0, POSIX_FADV_SEQUENTIAL);
  return file;
}

/// A file system's clock may tick as seldom as this. A file that is saved again within one tick,
/// and at the same size, keeps its FileStamp.
constexpr std::int64_t coarsest_tick_seconds = 2;

/// A few bytes from all over a file, which nearly any other save changes.
std::string sample_of(const Descriptor& file, std::uint64_t size) {
  constexpr std::uint64_t places = 6;
  const std::uint64_t each = std::min<std::uint64_t>(size, 64);
  std::string sample(places * each, '\0');
  for (std::uint64_t i = 0; i < places; ++i) {
    file.read((size - each) * i / (places - 1), mutable_bytes_of(sample).subspan(i * each, each));
  }
  return sample;
}

/// Keeps the latest few descriptors open. A read in progress keeps its own open as well.
class DescriptorCache {
 public:
  static DescriptorCache& instance() {
    static DescriptorCache* const cache = [] {
      // A child of fork() must not inherit the mutex from a thread that it does not have.
      const auto unlock = [] { instance().mutex_.unlock(); };
      ::pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new DescriptorCache;  // Never destroyed: sources may outlive static destructors.
    }();
    return *cache;
  }

  DescriptorPtr find(const Source* owner) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(open_, owner, &Slot::first);
    return found == open_.end() ? nullptr : found->second;
  }

  void add(const Source* owner, DescriptorPtr file) {
    const std::scoped_lock lock(mutex_);
    open_.emplace_front(owner, std::move(file));
    if (open_.size() > pooled_descriptors) open_.pop_back();
  }

  void drop(const Source* owner) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(open_, [&](const Slot& slot) { return slot.first == owner; });
  }

 private:
  using Slot = std::pair<const Source*, DescriptorPtr>;
  std::mutex mutex_;
  std::deque<Slot> open_;
};

class LocalSource final : public Source {
 public:
  LocalSource(const std::string& path, DescriptorPtr file, const FileStamp& stamp)
      : Source(path, stamp.size), absolute_path_(std::filesystem::absolute(path)), stamp_(stamp) {
    if (std::time(nullptr) - stamp_.seconds <= coarsest_tick_seconds)
      sample_ = sample_of(*file, size());
    DescriptorCache::instance().add(this, std::move(file));
  }

  ~LocalSource() override { DescriptorCache::instance().drop(this); }

  void check_unchanged() const override { check(*descriptor()); }

  std::string version() const override {
    return formatted("{}.{:09}", stamp_.seconds, stamp_.nanoseconds);
  }

  std::shared_ptr<const std::byte> map() const override {
    const DescriptorPtr file = descriptor();
    check(*file);
    const std::scoped_lock lock(mapping_mutex_);
    if (auto mapping = mapping_.lock()) return mapping;
    const std::size_t length = std::max<std::size_t>(size(), 1);
    void* start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, file->number(), 0);
    if (start == MAP_FAILED) throw system_error("map it", name());
    const std::shared_ptr<const std::byte> mapping(
        static_cast<std::byte*>(start), [length](std::byte* bytes) { ::munmap(bytes, length); });
    mapping_ = mapping;
    return mapping;
  }

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    descriptor()->read(offset, out);
  }

  DescriptorPtr descriptor() const override {
    if (DescriptorPtr file = DescriptorCache::instance().find(this)) return file;
    DescriptorPtr file = open_for_reading(absolute_path_, name());
    check(*file);
    DescriptorCache::instance().add(this, file);
    return file;
  }

  void check(const Descriptor& file) const {
    if (FileStamp::of(file) == stamp_ && (sample_.empty() || sample_of(file, size()) == sample_))
      return;
    throw data_loss(
        "the file changed after it was opened. Wait until its writer is done, and open it again")
        .in_file(name());
  }

  std::string absolute_path_;
  FileStamp stamp_;
  /// Empty unless the file was opened within a tick of its last write.
  std::string sample_;
  /// One for all views: a process may have only so many mappings.
  mutable std::mutex mapping_mutex_;
  mutable std::weak_ptr<const std::byte> mapping_;
};

std::string read_pipe(const Descriptor& pipe) {
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(pipe.number(), buffer.data(), buffer.size())) {
    if (count < 0) throw system_error("read it", pipe.name());
    bytes.append(buffer.data(), count);
    if (bytes.size() > largest_pipe_bytes) {
      throw limit_exceeded("too much for a pipe; save it to a file first").in_file(pipe.name());
    }
  }
  return bytes;
}

}  // namespace

SourcePtr open_local_source(const std::string& path) {
  DescriptorPtr file = open_for_reading(path, path);
  const FileStamp stamp = FileStamp::of(*file);
  if (!stamp.is_regular) return memory_source(path, read_pipe(*file));
  SourcePtr source = std::make_shared<LocalSource>(path, std::move(file), stamp);
  OpenedFiles::note(*source);
  return source;
}

}  // namespace tensorgraft
