#include "formats/tensorflow/side_tables.h"

#include <algorithm>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"

namespace tensorgraft::tensorflow {
namespace {

/// TFRA prefers a folder that ends as the checkpoint's name does.
Path tfra_folder_of(const Path& prefix) {
  const Path plain = prefix.sibling("TFRADynamicEmbedding");
  const Path of_step = plain.plus(formatted("-{}", last_segment(prefix.name(), '-')));
  return of_step.is_directory() ? of_step : plain;
}

/// A store may let us read a checkpoint's files, and refuse to tell what lies beside them.
bool is_known_directory(const Path& path) {
  try {
    return path.is_directory();
  } catch (const Error&) {
    return false;
  }
}

bool is_table_file(const Path& file) { return contains(file.name(), "_mht_") && file.is_file(); }

}  // namespace

std::shared_ptr<const Attachments> side_tables_of(const Path& prefix,
                                                  std::span<const Entry> entries) {
  Attachments found;
  bool is_tfra = false;
  bool has_tiers = false;
  for (const Entry& entry : entries) {
    is_tfra |= entry.name.ends_with(side_table_mark);
    has_tiers |= entry.name.ends_with("-versions");
  }
  if (is_tfra) {
    const Path folder = tfra_folder_of(prefix).absolute();
    for (const std::string& name : folder.list()) {
      if (is_table_file(folder.child(name)))
        found.files.push_back({Attachment::Kind::rows, name, folder.child(name)});
    }
    // The saver may have been given a folder of its own.
    if (found.files.empty())
      found.files.push_back({Attachment::Kind::unread_rows, folder.name(), folder});
  }
  const Path parallel = prefix.plus("-embedding");
  if (is_known_directory(parallel))
    found.files.push_back({Attachment::Kind::unread_rows, parallel.name(), parallel.absolute()});
  for (const std::string& name : has_tiers ? prefix.parent().list() : std::vector<std::string>()) {
    if (name.starts_with(prefix.name() + "-") && name.ends_with("-emb_files"))
      found.files.push_back({Attachment::Kind::unread_rows, name, prefix.sibling(name)});
  }
  return found.files.empty() ? nullptr : std::make_shared<const Attachments>(std::move(found));
}

void add_side_tables(const Checkpoint& checkpoint, const Path& prefix, WritePlan& plan) {
  const std::span<const Attachment> attachments = attachments_of(checkpoint);
  if (std::ranges::count(attachments, Attachment::Kind::rows, &Attachment::kind) == 0) return;
  const Path folder = tfra_folder_of(prefix);
  for (const Attachment& attachment : attachments) {
    if (attachment.kind != Attachment::Kind::rows) continue;
    plan.files.push_back({child_of(folder.name(), attachment.name, '/'), Stage::data});
    plan.files.back().segments.add_copy(std::get<Path>(attachment.content).open());
  }
  plan.carries_rows = true;
  // TFRA loads every file of a table, whatever number of parts its name gives.
  for (const std::string& name : folder.list()) {
    const auto is_same_table = [&](const Attachment& one) {
      return side_table_of(one.name) == side_table_of(name);
    };
    if (std::ranges::any_of(attachments, is_same_table) && is_table_file(folder.child(name)))
      plan.old_files.push_back(child_of(folder.name(), name, '/'));
  }
}

}  // namespace tensorgraft::tensorflow
