#include "io/remote/remote_output.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

constexpr const char* journal_name = "journal";
constexpr char old_file_mark = 'o';

/// For clearing up, which must hide neither a failure nor a success. The next writer tries again.
template <typename Body>
void if_possible(const Body& body) {
  try {
    body();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

std::vector<std::string> RemoteOutput::Replacement::new_files() const {
  std::vector<std::string> names;
  for (const auto& [stage, group] : staged_files) {
    for (const StagedFile& staged : group) names.push_back(staged.file);
  }
  return names;
}

/// For each file a letter, its name, a NUL, its ticket and a NUL.
std::string RemoteOutput::Replacement::serialize() const {
  std::string bytes;
  for (const std::string& name : old_files) bytes += old_file_mark + name + '\0' + '\0';
  for (const auto& [stage, group] : staged_files) {
    for (const StagedFile& staged : group) {
      bytes += static_cast<char>(stage) + staged.file + '\0' + staged.ticket + '\0';
    }
  }
  return bytes;
}

RemoteOutput::Replacement RemoteOutput::Replacement::read(const Path& journal) {
  const SourcePtr file = journal.open();
  const std::string bytes = file->read_string(0, file->size());
  const std::vector<std::string_view> fields = split(bytes, '\0');
  Replacement steps;
  for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
    const std::string name(fields[i].substr(fields[i].empty() ? 0 : 1));
    if (!is_plain_file_name(name)) throw data_loss("the journal is damaged").in_file(file->name());
    if (fields[i][0] == old_file_mark) {
      steps.old_files.push_back(name);
    } else {
      steps.staged_files[static_cast<Stage>(fields[i][0])].push_back(
          {name, std::string(fields[i + 1])});
    }
  }
  return steps;
}

RemoteOutput::RemoteOutput(StagingPrefix prefix, std::uint64_t max_memory)
    : prefix_(std::move(prefix)), max_memory_(max_memory) {
  const Path journal = prefix_.path().child(journal_name);
  if (!journal.is_file()) return;
  try {
    replay(Replacement::read(journal));
    recovered_ = true;
  } catch (const Error& error) {
    // The store has dropped those uploads since, so there is nothing left to complete.
    if (error.kind() != ErrorKind::not_found) throw;
    prefix_.remove_note(journal_name);
  }
}

RemoteOutput::~RemoteOutput() {
  try {
    if (!own_.empty()) prefix_.discard(own_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next writer sweeps them away.
  }
}

std::unique_ptr<Sink> RemoteOutput::create(const std::string& file, std::uint64_t size,
                                           Stage stage) {
  return prefix_.upload(file, size, max_memory_ / 2, [this, file, stage](std::string ticket) {
    own_.push_back({file, std::move(ticket)});
    replacement_.staged_files[stage].push_back(own_.back());
  });
}

void RemoteOutput::commit(const std::vector<std::string>& old_files) {
  const std::vector<std::string> names = replacement_.new_files();
  if (names.size() == 1 && (old_files.empty() || old_files == names)) {
    prefix_.publish(replacement_.staged_files.begin()->second);
  } else if (old_files.empty()) {
    publish_anew();
  } else {
    replacement_.old_files = old_files;
    // From here on the staged files belong to the journal, which may arrive even if we hear
    // otherwise.
    own_.clear();
    prefix_.put_note(journal_name, replacement_.serialize());
    try {
      replay(replacement_);
    } catch (Error& error) {
      error.with_hint("The new files are uploaded; the next write here completes the commit");
      throw;
    }
  }
  own_.clear();
  if_possible([&] { prefix_.sweep(names); });
}

void RemoteOutput::publish_anew() {
  try {
    prefix_.publish(replacement_.staged_files[Stage::data]);
    prefix_.publish(replacement_.staged_files[Stage::index]);
  } catch (...) {
    // A shard that is left alone would pass for a checkpoint.
    if_possible([&] {
      for (const Stage stage : {Stage::index, Stage::data}) {
        prefix_.remove(Replacement{{}, {{stage, replacement_.staged_files[stage]}}}.new_files());
      }
    });
    throw;
  }
  prefix_.publish(replacement_.staged_files[Stage::pointer]);
}

void RemoteOutput::replay(Replacement steps) const {
  const std::vector<std::string> names = steps.new_files();
  std::vector<std::string> superseded = steps.old_files;
  std::erase_if(superseded, [&](const auto& name) { return std::ranges::count(names, name) > 0; });

  // Close the old checkpoint before any of its data changes.
  std::vector<std::string> indexes;
  if (!superseded.empty() && superseded.front() == steps.old_files.front()) {
    indexes.push_back(superseded.front());
  }
  for (const StagedFile& index : steps.staged_files[Stage::index]) {
    if (prefix_.holds(index)) indexes.push_back(index.file);
  }
  prefix_.remove(indexes);

  prefix_.publish(steps.staged_files[Stage::data]);
  prefix_.remove(superseded);
  prefix_.publish(steps.staged_files[Stage::index]);
  prefix_.publish(steps.staged_files[Stage::pointer]);
  prefix_.remove_note(journal_name);
}

}  // namespace tensorgraft
