#include "io/remote/staging_prefix.h"

#include <algorithm>
#include <deque>

#include "base/errors.h"
#include "io/remote/remote_files.h"

namespace tensorgraft {
namespace {

// The first two are S3's limits. One of its 10,000 part numbers is kept for probing an upload.
constexpr std::uint64_t least_part_bytes = 5 << 20;
constexpr std::uint64_t most_parts = 9'999;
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
    : prefix_(directory.child(formatted(".{}{}", name, staging_suffix))) {}

std::unique_ptr<Sink> StagingPrefix::upload(const std::string& file, std::uint64_t size,
                                            std::uint64_t window_bytes,
                                            std::function<void(std::string)> take_ticket) const {
  return std::make_unique<UploadSink>(
      installed_store().upload(url_of(prefix_.sibling(file)), url_of(prefix_)), size, window_bytes,
      std::move(take_ticket));
}

bool StagingPrefix::holds(const StagedFile& staged) const {
  return examine({{staged.file, staged.ticket, ""}}).front() == UploadState::waiting;
}

std::vector<UploadState> StagingPrefix::examine(const std::vector<ObjectChange>& changes) const {
  return installed_store().examine(with_urls(changes), url_of(prefix_));
}

void StagingPrefix::publish(const std::vector<ObjectChange>& changes) const {
  change([&](Store& store) { store.publish(with_urls(changes), url_of(prefix_)); });
}

void StagingPrefix::discard(const std::vector<ObjectChange>& changes) const {
  change([&](Store& store) { store.discard(with_urls(changes), url_of(prefix_)); });
}

void StagingPrefix::remove(const std::vector<ObjectChange>& changes) const {
  change([&](Store& store) { store.remove(with_urls(changes), url_of(prefix_)); });
}

void StagingPrefix::sweep(const std::vector<std::string>& files) const {
  std::vector<std::string> urls;
  for (const std::string& file : files) urls.push_back(url_of(prefix_.sibling(file)));
  change([&](Store& store) { store.sweep(urls, url_of(prefix_), journal().name()); });
}

ObjectVersion StagingPrefix::version_of(const std::string& file) const {
  const ObjectInfo info = files_of(prefix_).info(prefix_.sibling(file).text());
  return info.type == FileType::missing ? ObjectVersion() : info.version;
}

void StagingPrefix::refresh() const { files_of(prefix_).forget(); }

void StagingPrefix::put_note(const std::string& name, const std::string& text) const {
  change([&](Store& store) { store.put(url_of(prefix_.child(name)), bytes_of(text)); });
}

void StagingPrefix::create_journal(const std::string& bytes) const {
  change([&](Store& store) { store.create(url_of(journal()), bytes_of(bytes), url_of(prefix_)); });
}

void StagingPrefix::remove_journal(const ObjectVersion& version) const {
  try {
    if (version) remove({{journal_file(), {}, version}});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::already_exists) throw;
  }
}

std::string StagingPrefix::url_of(const Path& path) const {
  return files_of(prefix_).url_of(path.text());
}

std::vector<ObjectChange> StagingPrefix::with_urls(std::vector<ObjectChange> changes) const {
  for (ObjectChange& one : changes) one.object = url_of(prefix_.sibling(one.object));
  return changes;
}

void StagingPrefix::change(const std::function<void(Store&)>& call) const {
  refresh();
  call(installed_store());
}

}  // namespace tensorgraft
