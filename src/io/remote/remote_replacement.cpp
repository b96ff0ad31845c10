#include "io/remote/remote_replacement.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

// A journal has records of a letter, a file's name, a NUL, a value and a NUL. The letter is a Stage
// and the value a ticket, or it is one of these and the value a version, which may be empty.
constexpr char old_file_mark = 'o';
constexpr char version_mark = 'v';

}  // namespace

RemoteReplacement RemoteReplacement::read(const Path& journal) {
  const SourcePtr file = journal.open();
  const std::string bytes = file->read_string(0, file->size());
  const std::vector<std::string_view> fields = split(bytes, '\0');
  RemoteReplacement replacement;
  for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
    const std::string name(fields[i].substr(fields[i].empty() ? 0 : 1));
    const std::string value(fields[i + 1]);
    if (!is_plain_relative_path(name)) {
      throw data_loss("the journal is damaged. Remove it, and write the output again")
          .in_file(file->name());
    }
    const char mark = fields[i][0];
    if (mark == old_file_mark) replacement.old_files_.push_back(name);
    if (mark == old_file_mark || mark == version_mark) {
      replacement.expect(name, value);
    } else {
      replacement.add({name, value}, static_cast<Stage>(mark));
    }
  }
  return replacement;
}

std::string RemoteReplacement::serialize() const {
  std::string bytes;
  const auto record = [&](char mark, const std::string& name, const std::string& value) {
    bytes += mark + name + '\0' + value + '\0';
  };
  for (const std::string& name : old_files_)
    record(old_file_mark, name, expected(name).value_or(""));
  for (const auto& [stage, staged] : uploads_) {
    const ObjectVersion version = expected(staged.file);
    if (version) record(version_mark, staged.file, *version);
    record(static_cast<char>(stage), staged.file, staged.ticket);
  }
  return bytes;
}

void RemoteReplacement::expect(const std::string& file, const ObjectVersion& version) {
  expected_.emplace(file, version);
}

void RemoteReplacement::set_old_files(std::vector<std::string> old_files) {
  old_files_ = std::move(old_files);
  std::erase_if(old_files_, [&](const std::string& name) { return !expected(name); });
}

std::vector<std::string> RemoteReplacement::new_files() const {
  std::vector<std::string> names;
  for (const auto& [stage, staged] : uploads_) names.push_back(staged.file);
  return names;
}

bool RemoteReplacement::has_index() const {
  return std::ranges::count(uploads_, Stage::index, &std::pair<Stage, StagedFile>::first) > 0;
}

std::optional<ObjectChange> RemoteReplacement::only_step() const {
  if (uploads_.size() != 1 || (replaces_any() && old_files_ != new_files())) return std::nullopt;
  const StagedFile& staged = uploads_.front().second;
  return ObjectChange{staged.file, staged.ticket, expected(staged.file)};
}

std::optional<std::string> RemoteReplacement::changed_file(const StagingPrefix& prefix) const {
  Versions now = current_versions(prefix);
  for (const auto& [stage, staged] : uploads_) {
    if (stage == Stage::pointer) now.erase(staged.file);
  }
  for (const auto& [name, version] : now) {
    if (version != expected(name)) return name;
  }
  return std::nullopt;
}

void RemoteReplacement::Steps::run(const StagingPrefix& prefix) const {
  prefix.remove(old_indexes);
  prefix.publish(data);
  prefix.remove(superseded);
  prefix.publish(indexes);
  try {
    prefix.publish(pointers);
  } catch (const Error& error) {
    // A pointer that another output has written meanwhile names that one, and is left alone.
    if (error.kind() != ErrorKind::already_exists) throw;
  }
}

std::optional<RemoteReplacement::Steps> RemoteReplacement::remaining(
    const StagingPrefix& prefix) const {
  // In this order, a file that another process publishes meanwhile is not taken for a stranger's.
  const Versions now = current_versions(prefix);
  const std::vector<UploadState> states = upload_states(prefix);
  const auto is_replaceable = [&](const std::string& name) {
    return !now.at(name) || now.at(name) == expected(name) || expected(name) == "";
  };

  Steps steps;
  bool has_published_data = false;
  std::set<std::string> new_names;
  for (std::size_t i = 0; i < uploads_.size(); ++i) {
    const auto& [stage, staged] = uploads_[i];
    new_names.insert(staged.file);
    if (states[i] == UploadState::published) {
      has_published_data |= stage == Stage::data;
      continue;
    }
    const ObjectChange step{staged.file, staged.ticket, now.at(staged.file)};
    const bool is_possible = states[i] == UploadState::waiting && is_replaceable(staged.file);
    if (stage == Stage::pointer) {
      if (is_possible) steps.pointers.push_back(step);
    } else if (!is_possible) {
      return std::nullopt;
    } else if (stage == Stage::index) {
      if (step.expected) steps.old_indexes.push_back(step);
      steps.indexes.push_back({staged.file, staged.ticket, std::nullopt});
    } else {
      steps.data.push_back(step);
    }
  }
  for (const std::string& name : old_files_) {
    if (new_names.contains(name) || !now.at(name)) continue;
    if (!is_replaceable(name)) return std::nullopt;
    (name == old_files_.front() ? steps.old_indexes : steps.superseded)
        .push_back({name, {}, now.at(name)});
  }
  // In a journal of an earlier release, which has no versions, an old data file may pass for a
  // published one. But data is never published while the old index is in place, so in that case the
  // upload is really lost.
  const auto is_unversioned = [&](const ObjectChange& step) { return expected(step.object) == ""; };
  if (has_published_data && std::ranges::any_of(steps.old_indexes, is_unversioned))
    return std::nullopt;
  return steps;
}

void RemoteReplacement::withdraw(const StagingPrefix& prefix) const {
  const Versions now = current_versions(prefix);
  const std::vector<UploadState> states = upload_states(prefix);
  for (const Stage current : {Stage::index, Stage::data}) {
    std::vector<ObjectChange> removals;
    for (std::size_t i = 0; i < uploads_.size(); ++i) {
      const auto& [stage, staged] = uploads_[i];
      if (stage == current && states[i] == UploadState::published)
        removals.push_back({staged.file, {}, now.at(staged.file)});
    }
    prefix.remove(removals);
  }
}

ObjectVersion RemoteReplacement::expected(const std::string& file) const {
  const auto found = expected_.find(file);
  return found != expected_.end() ? found->second : std::nullopt;
}

RemoteReplacement::Versions RemoteReplacement::current_versions(const StagingPrefix& prefix) const {
  prefix.refresh();
  Versions versions;
  for (const std::string& name : old_files_) versions[name] = prefix.version_of(name);
  for (const std::string& name : new_files()) versions[name] = prefix.version_of(name);
  return versions;
}

std::vector<UploadState> RemoteReplacement::upload_states(const StagingPrefix& prefix) const {
  std::vector<ObjectChange> changes;
  for (const auto& [stage, staged] : uploads_)
    changes.push_back({staged.file, staged.ticket, expected(staged.file)});
  return prefix.examine(changes);
}

}  // namespace tensorgraft
