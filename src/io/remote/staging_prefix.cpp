#include "io/remote/staging_prefix.h"

#include <algorithm>
#include <deque>

#include "base/errors.h"
#include "io/remote/remote_files.h"

namespace tensorgraft {
namespace {

// The first two are S3's limits.
constexpr std::uint64_t least_part_bytes = 5 << 20;
constexpr std::uint64_t most_parts = 10'000;
constexpr std::uint64_t ample_part_bytes = 32 << 20;
constexpr std::uint64_t parts_in_window = 16;

class UploadSink final : public Sink {
 public:
  UploadSink(std::unique_ptr<Upload> upload, std::uint64_t size, std::uint64_t window_bytes,
             std::function<void(std::string)> take_ticket)
      : upload_(std::move(upload)),
        size_(size),
        part_bytes_(
            std::max(std::clamp(window_bytes / parts_in_window, least_part_bytes, ample_part_bytes),
                     (size / most_parts) + 1)),
        most_in_flight_(std::max<std::uint64_t>(window_bytes / part_bytes_, 2) - 1),
        take_ticket_(std::move(take_ticket)) {
    part_.reserve(std::min(part_bytes_, size));
  }

  bool is_upload() const override { return true; }

  void write(std::uint64_t offset, Bytes bytes) override {
    if (offset != written_) throw internal_error("an upload is written out of order");
    written_ += bytes.size();
    while (!bytes.empty()) {
      const Bytes piece = bytes.first(std::min(bytes.size(), part_bytes_ - part_.size()));
      part_.insert(part_.end(), piece.begin(), piece.end());
      bytes = bytes.subspan(piece.size());
      if (part_.size() == part_bytes_) send();
    }
  }

  void close(bool /*sync*/) override {
    if (written_ != size_) throw internal_error("an upload is closed before its end");
    if (!part_.empty() || size_ == 0) send();
    await_all_but(0);
    take_ticket_(upload_->finish());
  }

 private:
  void send() {
    await_all_but(most_in_flight_ - 1);
    in_flight_.push_back(upload_->send(part_));
    part_.clear();
  }

  void await_all_but(std::size_t count) {
    for (; in_flight_.size() > count; in_flight_.pop_front()) in_flight_.front()->await();
  }

  std::unique_ptr<Upload> upload_;
  std::uint64_t size_;
  std::uint64_t part_bytes_;
  std::size_t most_in_flight_;
  std::function<void(std::string)> take_ticket_;
  std::uint64_t written_ = 0;
  std::vector<std::byte> part_;
  std::deque<std::unique_ptr<Request>> in_flight_;
};

RemoteFiles& files_of(const Path& path) { return dynamic_cast<RemoteFiles&>(path.files()); }

}  // namespace

StagingPrefix::StagingPrefix(const Path& directory, const std::string& name)
    : prefix_(directory.child(formatted(".{}.tensorgraft", name))) {}

std::unique_ptr<Sink> StagingPrefix::upload(const std::string& file, std::uint64_t size,
                                            std::uint64_t window_bytes,
                                            std::function<void(std::string)> take_ticket) const {
  return std::make_unique<UploadSink>(
      installed_store().upload(url_of(prefix_.sibling(file)), url_of(prefix_)), size, window_bytes,
      std::move(take_ticket));
}

bool StagingPrefix::holds(const StagedFile& staged) const {
  return installed_store().holds(objects_of({staged}).front(), url_of(prefix_));
}

void StagingPrefix::publish(const std::vector<StagedFile>& staged_files) const {
  change([&](Store& store) { store.publish(objects_of(staged_files), url_of(prefix_)); });
}

void StagingPrefix::discard(const std::vector<StagedFile>& staged_files) const {
  change([&](Store& store) { store.discard(objects_of(staged_files), url_of(prefix_)); });
}

void StagingPrefix::remove(const std::vector<std::string>& files) const {
  change([&](Store& store) { store.remove(urls_of(files)); });
}

void StagingPrefix::sweep(const std::vector<std::string>& files) const {
  change([&](Store& store) { store.sweep(urls_of(files), url_of(prefix_)); });
}

void StagingPrefix::put_note(const std::string& name, const std::string& text) const {
  change([&](Store& store) { store.put(url_of(prefix_.child(name)), bytes_of(text)); });
}

void StagingPrefix::remove_note(const std::string& name) const {
  change([&](Store& store) { store.remove({url_of(prefix_.child(name))}); });
}

std::string StagingPrefix::url_of(const Path& path) const {
  return files_of(prefix_).url_of(path.text());
}

std::vector<std::string> StagingPrefix::urls_of(const std::vector<std::string>& files) const {
  std::vector<std::string> urls;
  for (const std::string& file : files) urls.push_back(url_of(prefix_.sibling(file)));
  return urls;
}

std::vector<StagedObject> StagingPrefix::objects_of(
    const std::vector<StagedFile>& staged_files) const {
  std::vector<StagedObject> objects;
  for (const auto& [file, ticket] : staged_files) {
    objects.push_back({url_of(prefix_.sibling(file)), ticket});
  }
  return objects;
}

void StagingPrefix::change(const std::function<void(Store&)>& call) const {
  files_of(prefix_).forget();
  call(installed_store());
}

}  // namespace tensorgraft
