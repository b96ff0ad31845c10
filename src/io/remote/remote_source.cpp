#include "io/remote/remote_source.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "base/errors.h"
#include "io/remote/read_ahead.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t least_step = 16 << 10;
constexpr std::uint64_t tail_bytes = 8 << 10;
constexpr std::uint64_t largest_step = 2 << 20;
constexpr std::size_t steps_in_flight = 8;
/// An object this small is fetched whole, which even a server without ranges can do.
constexpr std::uint64_t small_object_bytes = 64 << 10;
constexpr std::uint64_t recent_bytes = 8 << 20;

std::atomic<std::uint64_t> sources_made = 0;
std::atomic<std::uint64_t> sources_open = 0;

}  // namespace

void RecentBytes::add(std::uint64_t object, std::uint64_t offset, Bytes bytes) {
  Run run{object, offset, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  const std::scoped_lock lock(mutex_);
  runs_.push_front(std::move(run));
  for (bytes_ += bytes.size(); bytes_ > recent_bytes; runs_.pop_back()) {
    bytes_ -= runs_.back().bytes.size();
  }
}

std::size_t RecentBytes::read(std::uint64_t object, std::uint64_t offset, MutableBytes out) {
  const std::scoped_lock lock(mutex_);
  for (const Run& run : runs_) {
    if (run.object != object || offset - run.offset >= run.bytes.size()) continue;
    return run.bytes.copy(reinterpret_cast<char*>(out.data()), out.size(), offset - run.offset);
  }
  return 0;
}

std::uint64_t RecentBytes::run_before(std::uint64_t object, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  for (const Run& run : runs_) {
    if (run.object == object && offset - run.offset < 2 * run.bytes.size()) return run.bytes.size();
  }
  return 0;
}

RemoteSource::RemoteSource(std::string name, std::string url, ObjectInfo info,
                           std::shared_ptr<RecentBytes> recent)
    : Source(std::move(name), info.size),
      url_(std::move(url)),
      info_(std::move(info)),
      recent_(std::move(recent)),
      number_(++sources_made) {
  ++sources_open;
}

RemoteSource::~RemoteSource() { --sources_open; }

bool RemoteSource::any() { return sources_open > 0; }

void RemoteSource::fetch_ends(std::span<const RemoteSource* const> sources) {
  std::vector<std::tuple<const RemoteSource*, std::uint64_t, std::unique_ptr<Request>>> requests;
  for (const RemoteSource* source : sources) {
    const std::uint64_t size = source->size();
    std::byte first{};
    if (size == 0 || source->recent_->read(source->number_, 0, {&first, 1}) > 0) continue;
    const bool is_small = size <= small_object_bytes;
    requests.emplace_back(source, 0, source->fetch(0, is_small ? size : least_step));
    if (is_small) continue;
    requests.emplace_back(source, size - tail_bytes, source->fetch(size - tail_bytes, tail_bytes));
  }
  for (const auto& [source, offset, request] : requests) {
    source->recent_->add(source->number_, offset, request->await());
  }
}

std::unique_ptr<Request> RemoteSource::fetch(std::uint64_t offset, std::uint64_t size) const {
  return installed_store().fetch(url_, info_, offset, size);
}

void RemoteSource::check_unchanged() const {
  if (info_.is_pinned) return;
  const ObjectInfo now = installed_store().info(url_, true);
  if (now.type == FileType::file && now.size == size() && now.version == info_.version) return;
  throw data_loss("the file changed after it was opened. Wait until its writer is done")
      .in_file(name());
}

void RemoteSource::read_inside(std::uint64_t offset, MutableBytes out) const {
  ReadAhead* const ahead = ReadAhead::of_this_thread();
  while (!out.empty()) {
    std::size_t done = ahead != nullptr ? ahead->read(*this, offset, out) : 0;
    if (done == 0 && out.size() > largest_step) {
      read_large(offset, out);
      return;
    }
    if (done == 0 && offset == 0) fetch_ends(std::array{this});
    if (done == 0) done = recent_->read(number_, offset, out);
    if (done == 0) {
      const std::uint64_t step =
          std::clamp(2 * recent_->run_before(number_, offset), least_step, largest_step);
      const auto request = fetch(offset, std::min(std::max(step, out.size()), size() - offset));
      const Bytes bytes = request->await();
      recent_->add(number_, offset, bytes);
      done = out.size();
      std::memcpy(out.data(), bytes.data(), done);
    }
    offset += done;
    out = out.subspan(done);
  }
}

void RemoteSource::read_large(std::uint64_t offset, MutableBytes out) const {
  std::deque<std::unique_ptr<Request>> requests;
  for (std::uint64_t asked = 0, done = 0; done < out.size(); requests.pop_front()) {
    for (; asked < out.size() && requests.size() < steps_in_flight; asked += largest_step) {
      requests.push_back(fetch(offset + asked, std::min(largest_step, out.size() - asked)));
    }
    const Bytes bytes = requests.front()->await();
    std::memcpy(&out[done], bytes.data(), bytes.size());
    done += bytes.size();
  }
}

}  // namespace tensorgraft
