#include "io/staging.h"

#include <array>
#include <ranges>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "io/local/replacement.h"
#include "io/local/sharing.h"

namespace tensorgraft {
namespace {

constexpr std::string_view pointer_lock_name = ".tensorgraft-lock";
constexpr std::array folders{new_folder_name, old_folder_name};

/// A link in its place, as an unpacked archive may bring, must not be followed.
void make_own_directory(const Path& path) {
  FileSystem& files = path.files();
  if (!files.make_directory(path.text()) && files.remove(path.text())) {
    files.make_directory(path.text());
  }
}

constexpr const char* in_place_hint = "The new output is in place, but may not be on the disk yet";

}  // namespace

std::vector<Path> missing_directories(const Path& directory) {
  // This cuts the text: the parent of "new/." or "new/.." cannot be reached before "new" is there.
  std::vector<Path> missing;
  for (std::string_view text = directory.text(); !text.empty(); text = parent_of(text, '/')) {
    Path path(std::string(text), directory.files());
    if (path.is_directory()) break;
    if (!text.ends_with('/')) missing.insert(missing.begin(), std::move(path));
  }
  return missing;
}

void remove_flat_directory(const Path& directory) {
  FileSystem& files = directory.files();
  // Removing the directory first gets rid of a link, which must not be followed.
  if (files.remove(directory.text())) return;
  for (const std::string& name : directory.list()) files.remove(directory.child(name).text());
  files.remove(directory.text());
}

Staging::Staging(Path directory, const std::string& name, bool sync, Recovery recovery)
    : directory_(std::move(directory)),
      root_(directory_.child(
          formatted(".{}{}", name.substr(0, longest_staging_name), staging_suffix))),
      sync_(sync) {
  try {
    make_directories();
    lock();
    recovered_ = Replacement::is_pending(root_);
    if (recovered_) {
      for (const std::string_view folder : folders) make_own_directory(root_.child(folder));
      const Replacement earlier = Replacement::resume(root_);
      const bool completes = recovery == Recovery::complete || earlier.has_reached(Stage::index);
      completes ? earlier.go_forward() : earlier.go_back();
      earlier.end();
    }
    clear();
    make_own_directory(root_.child(new_folder_name));
  } catch (...) {
    release();
    throw;
  }
}

Staging::~Staging() { release(); }

void Staging::restrict(PermissionLimit limit) {
  permission_limit_ = std::move(limit);
  permission_limit_.apply_to(root_.child(new_folder_name).text());
}

std::unique_ptr<Sink> Staging::create(const std::string& file, std::uint64_t size, Stage stage) {
  files_.emplace_back(stage, file);
  return root_.files().create(staged_path(file), size);
}

void Staging::link(const std::string& file, const Source& source, Stage stage) {
  files_.emplace_back(stage, file);
  hard_link(source, staged_path(file), sync_);
}

void Staging::adopt(const std::string& file, const Path& from, Stage stage) {
  files_.emplace_back(stage, file);
  root_.files().rename(from.text(), staged_path(file));
}

void Staging::commit(const std::vector<std::string>& old_files) {
  const std::set<std::string> replaced(old_files.begin(), old_files.end());
  for (const auto& [stage, name] : files_) {
    if (stage == Stage::index && !replaced.contains(name) && directory_.child(name).exists()) {
      throw already_exists("another program made it during the write, so it is left alone")
          .in_file(directory_.child(name).text());
    }
  }
  keep_permissions(old_files);
  FileSystem& files = root_.files();
  std::vector<Path> changed;
  for (const Path& made : made_directories_) changed.push_back(made.parent());
  const std::string& first = files_.at(0).second;
  if (files_.size() == 1 && replaced.size() == replaced.count(first)) {
    files.rename(staged_path(first), directory_.child(first).text());
    changed.push_back(directory_);
  } else {
    replace_files(old_files);
  }
  made_directories_.clear();
  try {
    for (const Path& directory : changed) {
      if (sync_) files.sync_directory(directory.text());
    }
  } catch (Error& error) {
    error.with_hint(in_place_hint);
    throw;
  }
}

void Staging::replace_files(const std::vector<std::string>& old_files) {
  make_own_directory(root_.child(old_folder_name));
  const Replacement renames = Replacement::begin(root_, old_files, files_, sync_);
  try {
    renames.go_forward();
    renames.end();
  } catch (Error& error) {
    try {
      if (renames.has_reached(Stage::pointer)) {
        error.with_hint(in_place_hint);
      } else {
        renames.go_back();
        renames.end();
      }
    } catch (const Error&) {
      error.with_hint(
          formatted("Both versions are kept in {}; repeat this write", printable(root_.text())));
    }
    throw;
  }
}

std::vector<Path> Staging::interrupted_in(const Path& directory) {
  std::vector<Path> found;
  for (const std::string& name : directory.list()) {
    if (name.starts_with('.') && name.size() > staging_suffix.size() &&
        name.ends_with(staging_suffix) && Replacement::is_pending(directory.child(name))) {
      found.push_back(directory.child(name));
    }
  }
  return found;
}

bool Staging::complete(const Path& staging_directory, Recovery recovery) {
  const std::string name = staging_directory.name();
  try {
    return Staging(staging_directory.parent(),
                   name.substr(1, name.size() - 1 - staging_suffix.size()), true, recovery)
        .recovered();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::already_exists) throw;
    return false;
  }
}

std::string Staging::staged_path(const std::string& file) const {
  return root_.child(new_folder_name).child(staged_name(file)).text();
}

void Staging::lock() {
  // A writer that is just finishing removes the directory and the lock under us; so try again.
  for (int attempt = 0; attempt < 3 && !lock_; ++attempt) {
    try {
      make_own_directory(root_);
      lock_ = root_.files().try_lock(root_.child("lock").text());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found) throw;
    }
  }
  if (!lock_) {
    throw already_exists("another process is writing this output. Wait for it, or write elsewhere")
        .in_file(root_.text());
  }
}

bool Staging::try_lock_pointer() {
  if (!pointer_lock_)
    pointer_lock_ = root_.files().try_lock(directory_.child(pointer_lock_name).text());
  return pointer_lock_ != nullptr;
}

void Staging::make_directories() {
  for (const Path& directory : missing_directories(directory_)) {
    if (directory.files().make_directory(directory.text())) {
      made_directories_.push_back(directory);
    } else if (!directory.is_directory()) {
      throw not_found("it is a link that leads nowhere").in_file(directory.text());
    }
  }
}

void Staging::keep_permissions(const std::vector<std::string>& old_files) const {
  for (const auto& [stage, name] : files_) {
    const std::string staged = staged_path(name);
    const bool replaces_one = directory_.child(name).is_file();
    if (replaces_one || !old_files.empty())
      copy_permissions(directory_.child(replaces_one ? name : old_files.front()).text(), staged);
    if (stage != Stage::pointer) permission_limit_.apply_to(staged);
  }
}

void Staging::clear() {
  for (const std::string_view folder : folders) remove_flat_directory(root_.child(folder));
  root_.files().remove(root_.child(unfinished_journal_name).text());
}

void Staging::release() noexcept {
  try {
    FileSystem& files = root_.files();
    if (pointer_lock_) files.remove(directory_.child(pointer_lock_name).text());
    pointer_lock_.reset();
    if (lock_ && !Replacement::is_pending(root_)) {
      clear();
      files.remove(root_.child("lock").text());
      lock_.reset();
      files.remove(root_.text());
    }
    for (const Path& made : std::views::reverse(made_directories_)) files.remove(made.text());
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next writer clears what is left.
  }
}

}  // namespace tensorgraft
