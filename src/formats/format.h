#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/damage.h"
#include "io/output.h"
#include "io/path.h"
#include "tensor/segments.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/files.h"

namespace tensorgraft {

/// A path, and what is needed to tell whose it is.
struct Candidate {
  explicit Candidate(Path where);

  Path path;
  FileType type;
  /// For a file: the file, and its first bytes.
  SourcePtr file;
  std::string head;
};

struct FormatReader {
  /// The one path that stands for the checkpoint, if the candidate is, or belongs to, one of this
  /// format. A damaged checkpoint should be claimed too, so that open() can say what is wrong.
  std::optional<Path> (*locate)(const Candidate& candidate);
  /// Throws only what it cannot get past. The entry of a lost tensor may be there or not.
  Checkpoint (*open)(const Candidate& located, Damage& damage);
  /// False for specs, which are never taken for the checkpoint of a directory.
  bool has_values = true;
};

struct Destination {
  Path directory;
  /// A file's name, or the stem that the output's files share.
  std::string name;
  /// Whether the directory itself is the output.
  bool is_folder = false;
};

struct OutputFile {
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
  bool carries_extras = false;
};

/// What a format can hold, and how to write it. save() fits a checkpoint to the former, and reports
/// what that loses, before it asks for a plan.
struct FormatWriter {
  std::string_view name;
  std::vector<std::string_view> extensions;
  bool (*holds)(DType dtype);
  bool holds_aliases = false;
  bool holds_metadata = false;
  bool holds_partitions = false;
  bool holds_scales = false;

  Destination (*destination)(const Path& path, const Checkpoint&, const SaveOptions&);
  /// The plan may refer to the checkpoint.
  WritePlan (*plan)(const Checkpoint&, const Destination&, const SaveOptions&);
};

// The steps of save(), for other outputs of several files.

/// The files that the output displaces, index first. Throws unless it may.
std::vector<std::string> displaced_files(const WritePlan& plan, const Path& directory, bool force);
void require_space(Path directory, std::uint64_t bytes);
/// Stages the plan's files and verifies what was read for them.
Overflows write_files(const WritePlan& plan, Output& output, std::uint64_t bytes,
                      const SaveOptions& options);

/// In the order in which they are asked.
std::span<const FormatReader> format_readers();
std::span<const FormatWriter> format_writers();

/// Opens one file that some reader recognises, such as a shard that an index names.
Checkpoint open_file(const Path& path, Damage& damage);
Checkpoint open_file(const Candidate& candidate, Damage& damage);

}  // namespace tensorgraft
