#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/extras.h"
#include "codec/zip.h"
#include "formats/writer.h"

// Keras, ONNX, GraphDef and Flax files hold a model around their tensors. They are written as a
// copy of the file that was opened, in which the bytes of the changed tensors are replaced.

namespace tensorgraft {

/// Replaces `size` bytes at `offset` by `literal`, and then by the bytes of `tensor`.
struct Patch {
  std::uint64_t offset;
  std::uint64_t size;
  std::string literal{};
  std::optional<Tensor> tensor{};
  /// Of the tensor, for reports. It must outlive the plan.
  std::string_view name{};

  std::uint64_t new_size() const { return literal.size() + (tensor ? tensor->bytes() : 0); }
};

/// Appends a copy of `file` with the patches, which may come in any order. Throws data_loss if two
/// overlap.
void add_patched(Segments& out, const SourcePtr& file, std::vector<Patch> patches);
/// The same, as a member of a zip archive.
void add_patched(zip::Writer& archive, Segments& out, std::string name, const SourcePtr& file,
                 std::vector<Patch> patches);

/// The extras of a file that can be written again with other values.
class Original : public Extras {
 public:
  /// `entries` are the file's own, as its reader gives them. An implied one is a weight that was
  /// merged with an equal one, and that a copy can store apart.
  explicit Original(std::span<const Entry> entries);

  /// What the file's name ends in, such as ".onnx".
  virtual std::string extension() const = 0;
  /// The files of a copy with the values of `changed`. Each of those has the name, the dtype and
  /// the shape of one of the file's entries, and outlives the plan.
  virtual WritePlan copy_with(std::span<const Entry* const> changed,
                              const Destination& destination) const = 0;

  /// The entries of `checkpoint` whose values are not the file's. Throws invalid_argument unless it
  /// has just the file's names, dtypes and shapes.
  std::vector<const Entry*> changed_in(const Checkpoint& checkpoint) const;

 protected:
  const Entry& as_opened(std::string_view name) const;

 private:
  std::vector<Entry> entries_;
};

/// A target whose merged weights are tensors of their own, since a graft gives each other values.
Checkpoint with_merged_weights_apart(const Checkpoint& target);

/// The writer of a format whose reader gives an Original. `name` is that reader's Traits::format.
FormatWriter rewriter(std::string_view name, std::vector<std::string_view> extensions);

}  // namespace tensorgraft
