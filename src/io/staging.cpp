#include "io/staging.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "io/sharing.h"

namespace tensorgraft {
namespace {

constexpr std::string_view suffix = ".tensorgraft";
/// Leaves room for the suffix within a file name's 255 bytes.
constexpr std::size_t longest_name = 200;
constexpr char old_file_mark = 'o';

}  // namespace

/// On disk: for each file a letter, its name and a NUL.
struct Staging::Journal {
  std::vector<std::string> old_files;
  std::vector<std::pair<Stage, std::string>> new_files;

  std::string serialize() const {
    std::string bytes;
    for (const std::string& name : old_files) bytes += old_file_mark + name + '\0';
    for (const auto& [stage, name] : new_files) bytes += static_cast<char>(stage) + name + '\0';
    return bytes;
  }

  static Journal read(const Path& path) {
    const SourcePtr file = path.open();
    const std::string bytes = file->read_string(0, file->size());
    Journal journal;
    for (const std::string_view record : split(bytes, '\0')) {
      if (record.empty()) continue;
      const std::string name(record.substr(1));
      if (!is_plain_file_name(name)) throw data_loss("the journal is damaged").in_file(path.text());
      if (record[0] == old_file_mark) {
        journal.old_files.push_back(name);
      } else {
        journal.new_files.emplace_back(static_cast<Stage>(record[0]), name);
      }
    }
    return journal;
  }
};

Staging::Staging(Path directory, const std::string& name, bool sync)
    : directory_(std::move(directory)),
      root_(directory_.child(formatted(".{}{}", name.substr(0, longest_name), suffix))),
      sync_(sync) {
  try {
    make_directories(directory_);
    lock();
    if (const Path journal = root_.child("journal"); journal.exists()) {
      replay(Journal::read(journal));
      completed_earlier_switch_ = true;
    }
    clear();
    root_.files().make_directory(root_.child("new").text());
  } catch (...) {
    release();
    throw;
  }
}

Staging::~Staging() { release(); }

std::unique_ptr<Sink> Staging::create(const std::string& file, std::uint64_t size, Stage stage) {
  files_.emplace_back(stage, file);
  return root_.files().create(root_.child("new").child(file).text(), size);
}

void Staging::link(const std::string& file, const Source& source, Stage stage) {
  files_.emplace_back(stage, file);
  hard_link(source, root_.child("new").child(file).text(), sync_);
}

void Staging::adopt(const std::string& file, const Path& from, Stage stage) {
  files_.emplace_back(stage, file);
  root_.files().rename(from.text(), root_.child("new").child(file).text());
}

void Staging::commit(const std::vector<std::string>& old_files) {
  FileSystem& files = root_.files();
  const auto is_the_new_file = [&](const std::string& name) { return name == files_[0].second; };
  if (files_.size() == 1 && std::ranges::all_of(old_files, is_the_new_file)) {
    const std::string& name = files_[0].second;
    files.rename(root_.child("new").child(name).text(), directory_.child(name).text());
    if (sync_) files.sync_directory(directory_.text());
  } else {
    const Journal journal{old_files, files_};
    const std::string bytes = journal.serialize();
    const auto sink = files.create(root_.child("journal.part").text(), bytes.size());
    sink->write(0, bytes_of(bytes));
    sink->close(sync_);
    if (sync_) files.sync_directory(root_.child("new").text());
    files.rename(root_.child("journal.part").text(), root_.child("journal").text());
    try {
      replay(journal);
    } catch (Error& error) {
      error.with_hint(
          formatted("Both versions are kept in {}; the next write to this output "
                    "completes the switch",
                    printable(root_.text())));
      throw;
    }
  }
  for (const Path& made : made_directories_) {
    if (sync_) files.sync_directory(made.parent().text());
  }
  made_directories_.clear();
}

std::vector<Path> Staging::interrupted_in(const Path& directory) {
  std::vector<Path> found;
  for (const std::string& name : directory.list()) {
    if (name.starts_with('.') && name.size() > suffix.size() && name.ends_with(suffix) &&
        directory.child(name).child("journal").exists()) {
      found.push_back(directory.child(name));
    }
  }
  return found;
}

bool Staging::complete(const Path& staging_directory) {
  const std::string name = staging_directory.name();
  try {
    return Staging(staging_directory.parent(), name.substr(1, name.size() - 1 - suffix.size()),
                   true)
        .completed_earlier_switch();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::already_exists) throw;
    return false;
  }
}

void Staging::lock() {
  // A writer that is just finishing removes the directory and the lock under us; so try again.
  for (int attempt = 0; attempt < 3 && !lock_; ++attempt) {
    root_.files().make_directory(root_.text());
    try {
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

void Staging::make_directories(const Path& directory) {
  if (directory.is_directory()) return;
  make_directories(directory.parent());
  if (directory.files().make_directory(directory.text())) made_directories_.push_back(directory);
}

void Staging::replay(const Journal& journal) {
  FileSystem& files = root_.files();
  const Path staged = root_.child("new");
  const Path aside = root_.child("old");
  const auto flush = [&](const Path& directory) {
    if (sync_) files.sync_directory(directory.text());
  };
  files.make_directory(aside.text());
  flush(root_);
  flush(directory_);

  // A name whose new file has left the staging directory no longer holds the old one.
  std::set<std::string> published;
  for (const auto& [stage, name] : journal.new_files) {
    if (!staged.child(name).exists()) published.insert(name);
  }
  for (const std::string& name : journal.old_files) {
    if (published.contains(name) || !directory_.child(name).is_file()) continue;
    files.rename(directory_.child(name).text(), aside.child(name).text());
    if (name == journal.old_files.front()) flush(directory_);
  }
  for (const Stage current : {Stage::data, Stage::index, Stage::pointer}) {
    for (const auto& [stage, name] : journal.new_files) {
      if (stage != current || published.contains(name)) continue;
      files.rename(staged.child(name).text(), directory_.child(name).text());
    }
    flush(directory_);
  }
  if (!files.remove(root_.child("journal").text())) {
    throw io_error("cannot remove it").in_file(root_.child("journal").text());
  }
}

void Staging::clear() {
  FileSystem& files = root_.files();
  for (const Path& folder : {root_.child("new"), root_.child("old")}) {
    // Removing the folder first gets rid of a link, which must not be followed.
    if (files.remove(folder.text())) continue;
    for (const std::string& name : folder.list()) files.remove(folder.child(name).text());
    files.remove(folder.text());
  }
  files.remove(root_.child("journal.part").text());
}

void Staging::release() noexcept {
  try {
    FileSystem& files = root_.files();
    if (lock_ && !root_.child("journal").exists()) {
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
