#include "io/local/replacement.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

constexpr std::string_view journal_name = "journal";
/// The journal has a record for each file: this letter or its Stage, then its name and a NUL.
constexpr char old_file_mark = 'o';

/// The subfolders on the way from `directory` to the file `name`, outermost first.
std::vector<Path> subfolders_of(const Path& directory, std::string_view name) {
  std::vector<Path> subfolders;
  while (contains(name, "/")) {
    name = parent_of(name, '/');
    subfolders.insert(subfolders.begin(), directory.child(name));
  }
  return subfolders;
}

/// A link in the place of a subfolder, as an unpacked archive may bring, must not be followed.
void require_own_subfolder(const Path& directory, std::string_view name) {
  for (const Path& subfolder : subfolders_of(directory, name)) {
    if (std::filesystem::is_symlink(subfolder.text()))
      throw invalid_argument("it is a link, and is not written through").in_file(subfolder.text());
  }
}

}  // namespace

std::string staged_name(std::string_view name) {
  std::string flat(name);
  std::ranges::replace(flat, '/', '%');
  return flat;
}

Replacement::Replacement(const Path& root, bool sync)
    : root_(root),
      directory_(root.parent()),
      staged_(root.child(new_folder_name)),
      aside_(root.child(old_folder_name)),
      sync_(sync) {}

Replacement Replacement::begin(const Path& root, std::vector<std::string> old_files,
                               NewFiles new_files, bool sync) {
  std::string bytes;
  for (const std::string& name : old_files) bytes += old_file_mark + name + '\0';
  for (const auto& [stage, name] : new_files) bytes += static_cast<char>(stage) + name + '\0';
  Replacement begun(root, sync);
  begun.old_files_ = std::move(old_files);
  begun.new_files_ = std::move(new_files);
  for (const std::string& name : begun.nested_names())
    require_own_subfolder(begun.directory_, name);

  const std::string staged = root.child(unfinished_journal_name).text();
  const auto sink = root.files().create(staged, bytes.size());
  sink->write(0, bytes_of(bytes));
  sink->close(sync);
  begun.flush(begun.staged_);
  root.files().rename(staged, root.child(journal_name).text());
  return begun;
}

bool Replacement::is_pending(const Path& root) { return root.child(journal_name).exists(); }

Replacement Replacement::resume(const Path& root) {
  Replacement resumed(root, true);
  resumed.read_journal();
  if (!resumed.has_reached(Stage::index) && resumed.was_disturbed()) {
    throw io_error(
        "a write was cut short while it replaced a checkpoint, and the files have been changed "
        "since. Take what you need from this directory, and then remove it")
        .in_file(root.text());
  }
  return resumed;
}

bool Replacement::has_reached(Stage stage) const {
  const Names waiting = names_in(staged_);
  bool any = false;
  for (const auto& [own, name] : new_files_) {
    if (own == stage && waiting.contains(name)) return false;
    any |= own == stage;
  }
  return any;
}

void Replacement::go_forward() const {
  const Names waiting = names_in(staged_);
  if (!has_reached(Stage::index)) {
    flush(root_);
    flush(directory_);
    Names old_in_place = names_in(directory_);
    for (const auto& [stage, name] : new_files_) {
      if (!waiting.contains(name)) old_in_place.erase(name);
    }
    for (const std::string& name : old_files_) {
      if (!old_in_place.contains(name)) continue;
      move(name, directory_, aside_);
      if (name == old_files_.front()) flush(directory_);
    }
  }
  for (const Stage current : {Stage::data, Stage::index, Stage::pointer}) {
    for (const auto& [stage, name] : new_files_) {
      if (stage == current && waiting.contains(name)) move(name, staged_, directory_);
    }
    flush(directory_);
  }
}

void Replacement::go_back() const {
  const auto try_to_flush = [&] {
    try {
      flush(directory_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may be why we are going back.
    }
  };
  const Names waiting = names_in(staged_);
  const Names in_place = names_in(directory_);
  for (const Stage current : {Stage::index, Stage::data}) {
    for (const auto& [stage, name] : new_files_) {
      if (stage == current && !waiting.contains(name) && in_place.contains(name)) {
        move(name, directory_, staged_);
      }
    }
    try_to_flush();
  }
  const Names aside = names_in(aside_);
  for (const std::string& name : std::views::reverse(old_files_)) {
    if (name == old_files_.front()) try_to_flush();
    if (aside.contains(name)) move(name, aside_, directory_);
  }
  try_to_flush();
}

void Replacement::end() const {
  const Path journal = root_.child(journal_name);
  if (!root_.files().remove(journal.text())) {
    throw io_error("cannot remove it").in_file(journal.text());
  }
}

void Replacement::read_journal() {
  const SourcePtr file = root_.child(journal_name).open();
  const std::string bytes = file->read_string(0, file->size());
  for (const std::string_view record : split(bytes, '\0')) {
    if (record.empty()) continue;
    const std::string name(record.substr(1));
    if (!is_plain_relative_path(name))
      throw data_loss("the journal is damaged").in_file(file->name());
    if (record[0] == old_file_mark) {
      old_files_.push_back(name);
    } else {
      new_files_.emplace_back(static_cast<Stage>(record[0]), name);
    }
  }
}

bool Replacement::was_disturbed() const {
  // A name in place holds either an old file that has not left or a new one that has come.
  const Names waiting = names_in(staged_);
  const Names aside = names_in(aside_);
  std::map<std::string, int> claims;
  for (const std::string& name : old_files_) claims[name] += aside.contains(name) ? 0 : 1;
  for (const auto& [stage, name] : new_files_) {
    if (stage != Stage::pointer) claims[name] += waiting.contains(name) ? 0 : 1;
  }
  return std::ranges::any_of(names_in(directory_), [&](const std::string& name) {
    return claims.contains(name) && claims.at(name) != 1;
  });
}

/// Unlike exists(), a listing has the relative links that a move has left dangling.
Replacement::Names Replacement::names_in(const Path& place) const {
  const std::vector<std::string> listed = place.list();
  Names names(listed.begin(), listed.end());
  for (const std::string& name : nested_names()) {
    require_own_subfolder(directory_, name);
    if (&place == &directory_ ? place.child(name).exists() : names.contains(staged_name(name)))
      names.insert(name);
  }
  return names;
}

Replacement::Names Replacement::nested_names() const {
  Names names(old_files_.begin(), old_files_.end());
  for (const auto& [stage, name] : new_files_) names.insert(name);
  std::erase_if(names, [](const std::string& name) { return !contains(name, "/"); });
  return names;
}

void Replacement::move(const std::string& name, const Path& from, const Path& to) const {
  const auto path_in = [&](const Path& place) {
    return place.child(&place == &directory_ ? name : staged_name(name));
  };
  FileSystem& files = directory_.files();
  const std::vector<Path> subfolders = subfolders_of(directory_, name);
  for (const Path& subfolder : subfolders) files.make_directory(subfolder.text());
  files.rename(path_in(from).text(), path_in(to).text());
  // An empty subfolder goes with its last file.
  for (const Path& subfolder : std::views::reverse(subfolders)) {
    if (!files.remove(subfolder.text())) flush(subfolder);
  }
}

void Replacement::flush(const Path& directory) const {
  if (sync_) directory.files().sync_directory(directory.text());
}

}  // namespace tensorgraft
