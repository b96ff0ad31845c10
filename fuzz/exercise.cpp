#include "exercise.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/expansion.h"
#include "formats/rewriter.h"
#include "tensorgraft/tensorgraft.h"

namespace tensorgraft::fuzz {
namespace {

/// A small file may rightly stand for tensors that take hours to read.
constexpr std::uint64_t most_bytes = 1 << 18;

bool is_small(const Checkpoint& checkpoint) {
  std::uint64_t bytes = 0;
  return std::ranges::all_of(checkpoint.entries(), [&](const Entry& entry) {
    bytes += std::max<std::uint64_t>(entry.tensor.bytes(), entry.tensor.elements());
    return bytes <= most_bytes;
  });
}

void require_plain_text(std::string_view text) {
  for (const std::string_view line : split(text, '\n')) {
    require(printable(line) == line, "text from a file stays text: " + printable(line));
  }
}

void look_at(const Checkpoint& checkpoint, const Folder& folder) {
  require_plain_text(render_list(checkpoint, Rendering::text));
  require_plain_text(render_tree(checkpoint, Rendering::text));
  accepts([&] { require_plain_text(render_values(checkpoint, "", Rendering::text)); });
  const std::string spec = folder.write(".spec", render_list(checkpoint, Rendering::json));
  // JSON has no way to spell a name that is not Unicode.
  if (!std::ranges::all_of(checkpoint.all_entries(), is_utf8, &Entry::name)) return;
  require(open(spec).entries().size() == checkpoint.entries().size(), "a listing opens as a spec");
}

std::vector<std::string> digests_of(const Checkpoint& names, const Checkpoint& checkpoint) {
  std::vector<Tensor> tensors;
  for (const Entry& entry : names.entries()) {
    if (entry.role != Role::bookkeeping) tensors.push_back(checkpoint.at(entry.name).tensor);
  }
  return sha256(tensors);
}

void write_again(const Checkpoint& checkpoint, const Folder& folder,
                 const std::string& format = {}) {
  std::vector<std::string> digests;
  SaveResult saved;
  if (!accepts([&] {
        digests = digests_of(checkpoint, checkpoint);
        saved = save(checkpoint, folder.path_of(".out/m.out" + format),
                     {.format = format, .force = true, .sync = false});
      })) {
    return;
  }
  require(digests_of(checkpoint, open(saved.path)) == digests, "values survive a write");
}

/// A format that is written as a copy gets every tensor anew, and is a graft's target.
void write_copy(const Checkpoint& checkpoint, const Folder& folder) {
  const auto* original = extras_of<Original>(checkpoint);
  if (original == nullptr) return;
  accepts([&] { Graft(checkpoint, checkpoint, {}).render(Rendering::text); });
  const Checkpoint apart = with_merged_weights_apart(checkpoint);
  std::vector<Entry> entries(apart.entries().begin(), apart.entries().end());
  std::vector<std::string> digests;
  SaveResult saved;
  if (!accepts([&] {
        digests = digests_of(checkpoint, checkpoint);
        for (Entry& entry : entries) entry.tensor = with_counted_reads(entry.tensor);
        saved =
            save(Checkpoint(std::move(entries), apart.traits()),
                 folder.path_of(".copy/m" + original->extension()), {.force = true, .sync = false});
      })) {
    return;
  }
  require(digests_of(checkpoint, open(saved.path)) == digests, "values survive a copy");
}

}  // namespace

void exercise(const Folder& folder) {
  Checkpoint checkpoint({});
  if (!accepts([&] { checkpoint = open(folder.first()); })) return;
  look_at(checkpoint, folder);
  if (!is_small(checkpoint)) return;
  write_again(checkpoint, folder);
  write_copy(checkpoint, folder);
  // No input becomes a distributed checkpoint unasked.
  if (checkpoint.traits().format == "dcp" || checkpoint.traits().format == "torch")
    write_again(checkpoint, folder, "dcp");
  const std::array edits{Edit{"drop-optimizer"}, Edit{"sub", {"^w", "x/y.z"}}};
  if (accepts([&] { checkpoint = apply_edits(checkpoint, edits); }))
    write_again(checkpoint, folder);
}

}  // namespace tensorgraft::fuzz
