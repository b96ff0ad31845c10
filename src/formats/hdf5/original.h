#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/hdf5/keras/package.h"
#include "formats/rewriter.h"

namespace tensorgraft::hdf5 {

/// What an HDF5 file is to its loader, which Keras tells by the ending of its name.
enum class FileKind : std::uint8_t { plain, keras_2, keras_3 };

/// A package as it was opened.
class OriginalPackage final : public Original {
 public:
  OriginalPackage(std::span<const Entry> entries, Package files, FileKind kind)
      : Original(entries), package_(std::move(files)), kind_(kind) {}

  std::vector<std::string> contents() const override;
  const AutomaticNames* automatic_names() const override {
    return kind_ == FileKind::keras_2 ? &names : nullptr;
  }
  std::optional<TrainingState> training_state(const Checkpoint& /*checkpoint*/) const override {
    return std::nullopt;
  }
  std::string extension() const override;
  WritePlan copy_with(std::span<const Entry* const> changed,
                      const Destination& destination) const override;

  /// By the name of an entry, as Tree::ranges.
  std::map<std::string, SourceRange, std::less<>> ranges;
  AutomaticNames names;

 private:
  std::vector<Patch> patches_for(const SourcePtr& file,
                                 std::span<const Entry* const> changed) const;
  void require_loadable(const std::string& name) const;
  void add_shards(std::span<const Entry* const> changed, const Destination& destination,
                  WritePlan& plan) const;

  Package package_;
  FileKind kind_;
};

}  // namespace tensorgraft::hdf5
