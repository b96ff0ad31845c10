#include "output/attached_files.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "output/writer_choice.h"

namespace tensorgraft {
namespace {

/// It takes the place of a file of the same name in the plan.
void add_attached_file(const Attachment& attachment, const Path& directory,
                       const SaveOptions& options, WritePlan& plan) {
  const std::string& name = attachment.name;
  std::erase_if(plan.files, [&](const OutputFile& file) { return file.name == name; });
  if (const Path* file = std::get_if<Path>(&attachment.content)) {
    plan.files.push_back({name, Stage::data});
    plan.files.back().segments.add_copy(file->open());
    return;
  }
  const auto& attached = std::get<Checkpoint>(attachment.content);
  WritePlan own =
      choose_writer(attached, directory.child(name), "").plan(attached, {directory, name}, options);
  plan.files.emplace_back(std::move(own.files.at(0))).stage = Stage::data;
}

void flag_lost_rows(const Checkpoint& checkpoint, const Destination& destination,
                    const std::vector<std::string>& rows, WritePlan& plan) {
  const auto is_table = [](const Entry& entry) {
    return facts_of(entry).length_is_data || entry.name.ends_with(side_table_mark);
  };
  // A graft has asked about the rows itself, and in place they stay where they are.
  const Traits& traits = checkpoint.traits();
  if (rows.empty() || traits.is_warm_start ||
      std::ranges::none_of(checkpoint.entries(), is_table) ||
      destination.directory.child(destination.name).is_same_as(traits.path))
    return;
  plan.concerns.push_back(
      {{"rows",
        {},
        "the input keeps the rows of tables in files beside it, which this output cannot take: " +
            some_of(rows)},
       {},
       "the output need not have those rows, or you copy the files yourself"});
}

}  // namespace

void add_attachments(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options, WritePlan& plan) {
  using Kind = Attachment::Kind;
  std::vector<std::string> not_copied;
  std::vector<std::string> lost_rows;
  for (const Attachment& attachment : attachments_of(checkpoint)) {
    if (attachment.kind == Kind::rows && plan.carries_rows) continue;
    if (attachment.kind == Kind::rows || attachment.kind == Kind::unread_rows) {
      lost_rows.push_back(attachment.name);
    } else if (destination.is_model_folder()) {
      add_attached_file(attachment, destination.directory, options, plan);
    } else if (attachment.kind == Kind::training) {
      throw invalid_argument("{} needs a model folder. End the output with a slash",
                             in_quotes(attachment.name));
    } else {
      not_copied.push_back(attachment.name);
    }
  }
  if (!not_copied.empty()) plan.notes.push_back("not copied: " + some_of(not_copied));
  flag_lost_rows(checkpoint, destination, lost_rows, plan);
}

}  // namespace tensorgraft
