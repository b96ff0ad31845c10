#include "output/save.h"

#include <algorithm>

#include "audit/rules.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/extras.h"
#include "checkpoint/facts.h"
#include "checkpoint/outline.h"
#include "formats/folder_config.h"
#include "formats/folder_weights.h"
#include "formats/hub_cache.h"
#include "output/attached_files.h"
#include "output/file_tasks.h"
#include "output/fit.h"
#include "output/runner.h"
#include "output/update_loss.h"
#include "output/writer_choice.h"

namespace tensorgraft {
namespace {

void note_what_stays_behind(const Checkpoint& checkpoint, const Destination& destination,
                            WritePlan& plan) {
  const Traits& traits = checkpoint.traits();
  if (traits.extras && !plan.carries_extras)
    std::ranges::move(traits.extras->contents(), std::back_inserter(plan.left_out));
  for (const std::string& lost : plan.left_out) plan.notes.push_back("left out: " + lost);
  if (!traits.side_files.empty() && !destination.is_model_folder()) {
    std::vector<std::string> names;
    for (const std::string& file : traits.side_files) names.push_back(Path(file).name());
    plan.notes.push_back("not copied, as the output is no model folder: " + some_of(names));
  }
}

/// What an output leaves out is gone for good if the output takes the place of the input.
void flag_loss_in_place(const Checkpoint& checkpoint, const Destination& destination,
                        WritePlan& plan) {
  const Traits& traits = checkpoint.traits();
  if (plan.left_out.empty() || traits.path.empty()) return;
  const std::string input = traits.outline && traits.folder
                                ? traits.folder->child(traits.outline->weights).text()
                                : traits.path;
  const auto is_input = [&](const std::string& name) {
    return destination.directory.child(name).is_same_as(input);
  };
  if (!is_input(destination.name) && std::ranges::none_of(plan.old_files, is_input)) return;
  plan.concerns.push_back({{"graph",
                            {},
                            "the output replaces the input, but lacks " +
                                joined(plan.left_out, ", and ") + ". Write it elsewhere"},
                           {},
                           "that may be lost"});
}

/// An output is never an archive, so all else that the input's archive holds would be lost.
void refuse_to_replace_archive(const Traits& traits, const Destination& destination) {
  if (!traits.archive || destination.is_folder) return;
  const Path output = destination.directory.child(destination.name);
  // The archive may itself lie in another.
  for (std::string_view text = traits.archive->text(); !text.empty(); text = parent_of(text, '/')) {
    if (!output.is_same_as(std::string(text))) continue;
    throw invalid_argument(
        "the output would replace the archive that holds the input. Write it elsewhere")
        .in_file(output.text());
  }
}

/// Whether the output gets a copy of the input's config, which ties weights again on loading.
bool keeps_config(const Checkpoint& checkpoint, const Destination& destination) {
  return destination.is_model_folder() && !checkpoint.traits().side_files.empty();
}

void note_unstored_ties(const Checkpoint& checkpoint, const Destination& destination,
                        std::vector<std::string>& notes) {
  if (keeps_config(checkpoint, destination)) return;
  std::vector<std::string> names;
  for (const Entry& entry : checkpoint.all_entries().subspan(checkpoint.entries().size()))
    names.push_back(entry.name);
  if (names.empty()) return;
  notes.push_back(
      formatted("these tied names are not stored, so a strict load will miss them: {}. --ties copy "
                "writes them",
                some_of(names)));
}

/// The path that was given should open as the output, whatever format it had before.
void handle_other_formats(const Path& path, const FormatWriter& writer,
                          const Destination& destination, WritePlan& plan) {
  if (destination.is_model_folder()) return;
  for (const FormatWriter& other : format_writers()) {
    if (&other == &writer || other.files_hiding == nullptr) continue;
    std::ranges::move(other.files_hiding(path), std::back_inserter(plan.old_files));
  }
  if (const auto weights = path.is_directory() ? model_folder::weights_in(path) : std::nullopt) {
    plan.concerns.push_back(
        {{"config",
          {},
          formatted("the folder also holds {}, and would still open as that",
                    in_quotes(weights->name()))},
         {},
         "you will open the output as " + in_quotes(path.child(destination.name).text())});
  }
}

void audit_save(const Checkpoint& checkpoint, const FormatWriter& writer,
                const Destination& destination, const SaveOptions& options) {
  Auditor auditor(options.accept);
  check_concerns(checkpoint, auditor);
  // A framework knows one rank's piece from a whole tensor only by the other contents of its file
  // or, if the file holds only tensors, by the file's name. An output that loses those looks whole.
  const Traits& traits = checkpoint.traits();
  const auto passes_as_whole = [&] {
    const bool is_bare = !traits.extras || traits.extras->contents().empty();
    return writer.name != traits.format || destination.is_folder || options.weights_only ||
           (is_bare && destination.name != last_segment(traits.path, '/'));
  };
  std::vector<std::string> pieces;
  std::vector<std::string> unscaled;
  for (const Entry& entry : checkpoint.entries()) {
    if (facts_of(entry).is_piece) pieces.push_back(entry.name);
    if (!writer.holds_scales && entry.tensor.impl().has_scales()) unscaled.push_back(entry.name);
  }
  if (!pieces.empty() && passes_as_whole()) check_pieces(std::move(pieces), auditor);
  if (!unscaled.empty()) {
    check_concern(
        {{"companion", std::move(unscaled),
          formatted(
              "{} has no quantization parameters, so these would lose their scales and zero points",
              writer.name)},
         {},
         "the bare integers are what you want"},
        auditor);
  }
  auditor.require_closed();
}

/// A checkpoint that has been fitted to its format, and the place to write it.
class Save {
 public:
  Save(const Checkpoint& checkpoint, Path path, const FormatWriter& writer, SaveOptions options)
      : path_(std::move(path)),
        writer_(writer),
        options_(std::move(options)),
        destination_(writer.destination(path_, checkpoint, options_)),
        fitted_(fit_to_format(checkpoint, writer, ties_for(checkpoint), notes_)) {
    audit_save(checkpoint, writer, destination_, options_);
  }

  SaveResult run(const Cluster* cluster) const {
    // This reads the input, so it must come before a write that may replace that.
    const std::optional<double> update_lost =
        options_.dry_run ? std::nullopt : lost_share_of_updates(fitted_, options_.job);
    SaveResult result =
        OutputRunner(destination_, options_, [&] { return audited_plan(); }).run(cluster);
    result.update_lost = update_lost;
    result.format = writer_.name;
    result.tensors = fitted_.entries().size();
    return result;
  }

  static TaskRunner task_runner(const std::shared_ptr<const Save>& save) {
    return file_tasks(save->plan_files(), save->destination_, save->options_, save);
  }

 private:
  /// A tied name may go unstored only where a config or the file's metadata ties it again.
  Ties ties_for(const Checkpoint& checkpoint) const {
    const bool has_config = keeps_config(checkpoint, destination_);
    const std::size_t unstored = checkpoint.all_entries().size() - checkpoint.entries().size();
    if (unstored == 0) return options_.ties;
    if (has_config && model_folder::unties_output_layer(checkpoint)) return Ties::copy;
    if (has_config || writer_.holds_metadata) return options_.ties;
    // A small file could otherwise ask for any number of copies.
    constexpr std::size_t most_copies = 64;
    const bool copies = options_.ties == Ties::as_stored && unstored <= most_copies;
    return writer_.holds_aliases || copies ? Ties::copy : options_.ties;
  }

  WritePlan plan_files() const {
    WritePlan plan = writer_.plan(fitted_, destination_, options_);
    add_attachments(fitted_, destination_, options_, plan);
    return plan;
  }

  WritePlan audited_plan() const {
    refuse_to_replace_archive(fitted_.traits(), destination_);
    WritePlan plan = plan_files();
    plan.notes.insert(plan.notes.begin(), notes_.begin(), notes_.end());
    handle_other_formats(path_, writer_, destination_, plan);
    note_what_stays_behind(fitted_, destination_, plan);
    if (options_.ties != Ties::record || !writer_.holds_metadata)
      note_unstored_ties(fitted_, destination_, plan.notes);
    flag_loss_in_place(fitted_, destination_, plan);
    Auditor auditor(options_.accept);
    for (const Concern& concern : plan.concerns) check_concern(concern, auditor);
    auditor.require_closed();
    return plan;
  }

  Path path_;
  const FormatWriter& writer_;
  SaveOptions options_;
  std::vector<std::string> notes_;
  Destination destination_;
  Checkpoint fitted_;
};

}  // namespace

PlannedJob<SaveResult> plan_save(const Checkpoint& checkpoint, const std::string& path,
                                 const SaveOptions& options) {
  const Path where(path);
  hub_cache::require_outside(where);
  const FormatWriter& writer = choose_writer(checkpoint, where, options.format);
  require_usable(writer, checkpoint, where, options);

  const auto save =
      std::make_shared<const Save>(fully_described(checkpoint), where, writer, options);
  return {std::bind_front(&Save::run, save), std::bind_front(Save::task_runner, save)};
}

SaveResult save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options) {
  return plan_save(checkpoint, path, options).run(nullptr);
}

}  // namespace tensorgraft
