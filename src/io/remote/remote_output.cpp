#include "io/remote/remote_output.h"

#include <utility>

#include "base/errors.h"

namespace tensorgraft {
namespace {

/// For clearing up, which must hide neither a failure nor a success. The next writer tries again.
template <typename Body>
void if_possible(const Body& body) {
  try {
    body();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

RemoteOutput::RemoteOutput(StagingPrefix prefix, std::uint64_t max_memory)
    : prefix_(std::move(prefix)), max_memory_(max_memory) {
  const ObjectVersion journal = prefix_.journal_version();
  if (!journal) return;
  const RemoteReplacement earlier = RemoteReplacement::read(prefix_.journal());
  // A journal that cannot be completed is dropped, and the files stay as they are.
  recovered_ = earlier.has_index() && complete(earlier, earlier.remaining(prefix_));
  if (recovered_) sweep(earlier, journal);
  prefix_.remove_journal(journal);
}

RemoteOutput::~RemoteOutput() {
  try {
    if (!uncommitted_.empty()) prefix_.discard(uncommitted_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next writer sweeps them away.
  }
}

std::unique_ptr<Sink> RemoteOutput::create(const std::string& file, std::uint64_t size,
                                           Stage stage) {
  guard({file});
  return prefix_.upload(file, size, max_memory_ / 2, [this, file, stage](std::string ticket) {
    uncommitted_.push_back({file, ticket, {}});
    replacement_.add({file, std::move(ticket)}, stage);
  });
}

void RemoteOutput::adopt(const StagedFile& staged, Stage stage) {
  guard({staged.file});
  replacement_.add(staged, stage);
}

bool RemoteOutput::try_lock_pointer() {
  // The pointer is read afresh, and only the version that was read is replaced.
  prefix_.refresh();
  return true;
}

void RemoteOutput::guard(const std::vector<std::string>& old_files) {
  for (const std::string& name : old_files) replacement_.expect(name, prefix_.version_of(name));
}

void RemoteOutput::commit(const std::vector<std::string>& old_files) {
  guard(old_files);
  replacement_.set_old_files(old_files);
  if (const std::optional<std::string> file = replacement_.changed_file(prefix_)) {
    throw changed_during_write(prefix_.path().sibling(*file).text());
  }
  if (prefix_.journal_version()) throw conflict();
  if (const std::optional<ObjectChange> step = replacement_.only_step()) {
    prefix_.publish({*step});
    uncommitted_.clear();
    sweep(replacement_, std::nullopt);
  } else {
    commit_with_journal();
  }
}

void RemoteOutput::commit_with_journal() {
  ObjectVersion journal;
  bool has_begun = false;
  try {
    prefix_.create_journal(replacement_.serialize());
    // A role that may only write does not see its own journal.
    journal = prefix_.journal_version().value_or("");
    const std::optional<RemoteReplacement::Steps> steps = replacement_.remaining(prefix_);
    has_begun = steps.has_value();
    if (!complete(replacement_, steps)) throw conflict();
  } catch (Error& error) {
    if (has_begun && replacement_.replaces_any()) {
      // The old files cannot come back, so the uploads now belong to the journal.
      uncommitted_.clear();
      if (error.kind() != ErrorKind::already_exists)
        error.with_hint("The new files are uploaded; the next write here completes the commit");
      throw;
    }
    // A shard that is left alone would pass for a checkpoint. A journal that stays all the same
    // does no harm: its uploads are discarded, so the next writer drops it.
    if (has_begun) if_possible([&] { replacement_.withdraw(prefix_); });
    if_possible([&] { prefix_.remove_journal(journal); });
    throw;
  }
  uncommitted_.clear();
  sweep(replacement_, journal);
  if_possible([&] { prefix_.remove_journal(journal); });
}

bool RemoteOutput::complete(const RemoteReplacement& replacement,
                            const std::optional<RemoteReplacement::Steps>& steps) const {
  if (!steps) return false;
  try {
    steps->run(prefix_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::already_exists) throw;
    const std::optional<RemoteReplacement::Steps> rest = replacement.remaining(prefix_);
    if (!rest) return false;
    rest->run(prefix_);
  }
  return true;
}

void RemoteOutput::sweep(const RemoteReplacement& replacement, const ObjectVersion& journal) const {
  if_possible([&] {
    if (prefix_.journal_version() == journal) prefix_.sweep(replacement.new_files());
  });
}

Error RemoteOutput::conflict() const {
  return already_exists(
             "another process is writing this output, or the store has dropped the uploads. "
             "Try again, or write elsewhere")
      .in_file(prefix_.path().text());
}

}  // namespace tensorgraft
