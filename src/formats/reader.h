#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/record.h"
#include "io/damage.h"
#include "io/path.h"
#include "tensorgraft/checkpoint.h"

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

/// What a reader finds. open() describes the entries once, when all files have been joined.
struct Contents {
  std::vector<Entry> entries;
  Traits traits;
  /// What the files say outright about the entries, the surest last.
  std::vector<Amendment> amendments{};
  /// What the file calls the dtype of some entry that is DType::unknown. May be empty.
  std::string unknown_dtype{};

  bool is_described = false;

  /// Gives the entries their roles and facts, unless they have them.
  void describe_entries();
  /// Adds what record_of() wrote, if anything.
  void add_record(std::string_view record, Damage& damage);
};

/// A directory with files of several formats opens as one of those that come first.
enum class Precedence : std::uint8_t {
  first,
  second,  ///< Often an export of the checkpoint beside it, as ONNX is, or data, as HDF5 is.
  last,    ///< Archives and plain pickles mostly hold something else.
};

struct FormatReader {
  /// The one path that stands for the checkpoint, if the candidate is, or belongs to, one of this
  /// format. A damaged checkpoint should be claimed too, so that open() can say what is wrong.
  std::optional<Path> (*locate)(const Candidate& candidate);
  /// Throws only what it cannot get past. The entry of a lost tensor may be there or not.
  Contents (*open)(const Candidate& located, Damage& damage);
  /// False for specs, which are never taken for the checkpoint of a directory.
  bool has_values = true;
  Precedence precedence = Precedence::first;
};

/// In the order in which they are asked.
std::span<const FormatReader> format_readers();

/// Whether a directory has a checkpoint, or several, or what is left of one.
bool holds_checkpoint(const Path& directory);

/// Whether a path at which there is no file names a checkpoint all the same, as TensorFlow's do.
bool is_checkpoint_prefix(const Path& path);

/// Opens one file that some reader recognises, such as a shard that an index names.
Contents open_file(const Path& path, Damage& damage);
Contents open_file(const Candidate& candidate, Damage& damage);

}  // namespace tensorgraft
