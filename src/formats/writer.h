#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/path.h"
#include "io/staging.h"
#include "tensor/segments.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/files.h"

namespace tensorgraft {

struct Destination {
  Path directory;
  /// A file's name, or the stem that the output's files share.
  std::string name;
  /// Whether the directory itself is the output.
  bool is_folder = false;
  /// Whether the user named the directory, and so expects it to open as the output.
  bool stands_for_directory = false;
  /// Whether a folder takes only its format's own files, and no config or tokenizer.
  bool is_bare = false;

  bool is_model_folder() const { return is_folder && !is_bare; }
};

struct OutputFile {
  /// A file's name, perhaps behind those of subfolders.
  std::string name;
  Stage stage;
  Segments segments{};
  /// Set instead of the segments for a file that is a hard link to this one.
  SourcePtr linked{};
  /// For a pointer, which other outputs change too: makes its text from what is there by now. The
  /// segments are only a forecast of that.
  std::function<std::string()> updated{};
};

struct WritePlan {
  /// In the order to write them, so that an index can follow the checksums it holds.
  std::vector<OutputFile> files;
  /// The files of the checkpoint that is there now, index first. Those that `files` replace anyway
  /// need not be listed.
  std::vector<std::string> old_files;
  /// Checkpoints that the writer made and that the files refer to.
  std::vector<Checkpoint> parts;
  std::vector<std::string> notes;
  std::vector<Concern> concerns;
  /// What the input has and the output cannot hold, in words that fit "left out: X".
  std::vector<std::string> left_out;
  bool carries_extras = false;
  /// Whether the files include the attached rows of key-value tables.
  bool carries_rows = false;

  bool has_file(std::string_view name) const {
    return std::ranges::count(files, name, &OutputFile::name) > 0;
  }
};

/// What a format can hold, and how to write it. save() fits a checkpoint to the former, and reports
/// what that loses, before it asks for a plan.
struct FormatWriter {
  std::string_view name;
  std::vector<std::string_view> extensions;
  /// Those that other formats have too, and that so choose none.
  std::vector<std::string_view> shared_extensions{};
  bool (*holds)(DType dtype);
  bool holds_aliases = false;
  bool holds_metadata = false;
  bool holds_partitions = false;
  bool holds_scales = false;
  /// Whether its data files hold only values, so that a new index can share them.
  bool can_link = false;
  /// Whether it only writes a copy of a file of its own format: see rewriter.h.
  bool needs_original = false;

  Destination (*destination)(const Path& path, const Checkpoint&, const SaveOptions&);
  /// The plan may refer to the checkpoint.
  WritePlan (*plan)(const Checkpoint&, const Destination&, const SaveOptions&);
  /// The files of this format that `path` opens as, even when a file has that very name. May be
  /// null.
  std::vector<std::string> (*files_hiding)(const Path& path) = nullptr;
  /// Whether a checkpoint of this format keeps it when the user names none. Null means always.
  bool (*is_default_for)(const Checkpoint&) = nullptr;
};

std::span<const FormatWriter> format_writers();

}  // namespace tensorgraft
