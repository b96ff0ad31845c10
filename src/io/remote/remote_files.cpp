#include "io/remote/remote_files.h"

#include <algorithm>

#include "base/errors.h"
#include "io/opened_files.h"

namespace tensorgraft {
namespace {

/// A listing answers all further questions, but may be long.
constexpr int look_ups_before_listing = 2;

std::string key_of(const std::string& path) {
  return path.substr(0, std::max(path.find_last_not_of('/') + 1, url_root_length(path)));
}

/// The directory and the name. The root has no name.
std::pair<std::string, std::string> split_key(const std::string& key) {
  const std::size_t name = key.rfind('/') + 1;
  return {key_of(key.substr(0, name)), key.substr(name)};
}

bool is_complete(const std::optional<Listing>& listing) {
  return listing && (listing->empty() || listing->begin()->second.has_value());
}

Error not_in_a_store(const std::string& path) {
  return unimplemented("this needs a local file, not a URL").in_file(path);
}

}  // namespace

void RemoteFiles::forget() {
  const std::scoped_lock lock(mutex_);
  infos_.clear();
  listings_.clear();
  look_ups_.clear();
  sources_.clear();
}

std::optional<ObjectInfo> RemoteFiles::known(const std::string& path) const {
  if (const auto found = infos_.find(path); found != infos_.end()) return found->second;
  for (std::string below = path;;) {
    const auto [directory, name] = split_key(below);
    if (name.empty()) break;
    const auto listed = listings_.find(directory);
    if (listed != listings_.end() && is_complete(listed->second)) {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
      const Listing& names = *listed->second;
      const auto entry = names.find(name);
      if (entry == names.end()) return ObjectInfo{};
      return below == path ? entry->second : std::nullopt;
    }
    below = directory;
  }
  return std::nullopt;
}

ObjectInfo RemoteFiles::info(const std::string& path) {
  // A file in a store may name a path of the machine that wrote it.
  if (!is_url(path)) return {};
  const std::string key = key_of(path);
  const auto [directory, name] = split_key(key);
  if (name.empty()) return {FileType::directory};

  const std::scoped_lock lock(mutex_);
  if (const std::optional<ObjectInfo> answer = known(key)) return *answer;
  const bool is_in_named = directory == key_of(named_.shown);
  if (is_in_named || ++look_ups_[directory] > look_ups_before_listing) listing(directory);
  if (const std::optional<ObjectInfo> answer = known(key)) return *answer;
  const bool is_named = key == key_of(named_.shown);
  return infos_[key] = within_file(path, [&] {
           return installed_store().info(url_of(is_named ? named_.shown : key), is_named);
         });
}

const std::optional<Listing>& RemoteFiles::listing(const std::string& directory) {
  if (const auto found = listings_.find(directory); found != listings_.end()) return found->second;
  const std::optional<ObjectInfo> itself = known(directory);
  const bool is_listable = is_url(directory) && !named_.tail.starts_with('?') &&
                           (!itself || itself->type != FileType::file);
  std::optional<Listing> names;
  if (is_listable) {
    names = within_file(directory, [&] { return installed_store().list(url_of(directory)); });
  }
  return listings_[directory] = std::move(names);
}

std::vector<std::string> RemoteFiles::list(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  if (const std::optional<Listing>& listed = listing(key_of(path))) {
    for (const auto& [name, details] : *listed) names.push_back(name);
  }
  return names;
}

std::shared_ptr<const RemoteSource> RemoteFiles::source(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = sources_.find(path); found != sources_.end()) return found->second;
  ObjectInfo object = info(path);
  if (object.type != FileType::file) throw not_found("there is no such file").in_file(path);
  auto source =
      std::make_shared<const RemoteSource>(path, url_of(path), std::move(object), recent_);
  OpenedFiles::note(*source);
  return sources_[path] = std::move(source);
}

void RemoteFiles::prepare(const std::vector<std::string>& paths) {
  std::vector<const RemoteSource*> sources;
  for (const std::string& path : paths) {
    if (type(path) == FileType::file) sources.push_back(source(path).get());
  }
  RemoteSource::fetch_ends(sources);
}

std::unique_ptr<Sink> RemoteFiles::create(const std::string& path, std::uint64_t /*size*/) {
  throw not_in_a_store(path);
}

bool RemoteFiles::make_directory(const std::string& path) { throw not_in_a_store(path); }

void RemoteFiles::rename(const std::string& /*from*/, const std::string& to) {
  throw not_in_a_store(to);
}

bool RemoteFiles::remove(const std::string& /*path*/) { return false; }

void RemoteFiles::sync_directory(const std::string& /*path*/) {}

FileLock RemoteFiles::try_lock(const std::string& path) { throw not_in_a_store(path); }

std::optional<std::uint64_t> RemoteFiles::free_space(const std::string& /*directory*/) {
  return std::nullopt;
}

}  // namespace tensorgraft
