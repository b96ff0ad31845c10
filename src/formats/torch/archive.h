#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash_index.h"
#include "codec/pickle.h"
#include "engine/extent.h"
#include "formats/reader.h"
#include "io/damage.h"
#include "tensorgraft/dtype.h"

namespace tensorgraft::torch {

/// The bytes that one or more tensors are views of.
struct Storage {
  DType dtype;
  std::shared_ptr<Extent> extent;
  /// In elements. Old files can save a window of a storage.
  std::int64_t offset = 0;
  /// Where it was when saved, which never changes its bytes.
  std::string_view device;
};

/// One torch.save: an object tree, and the storages that it refers to by key.
struct Archive {
  /// A zip archive or a legacy stream.
  Archive(const SourceRange& range, Damage& damage);
  /// What pickle.dump() wrote, once or several times, with all values in the pickle itself.
  explicit Archive(const SourceRange& pickles);

  /// From a persistent reference in the tree, or from a storage that lies in a plain pickle. Throws
  /// unless all of the storage is in the file.
  Storage storage(pickle::Value persistent) const;

  /// What errors call it.
  std::string file;
  /// Where the document's unread strings lie.
  SourcePtr source;
  pickle::Document document;
  pickle::Value root;
  bool is_legacy = false;
  bool is_plain_pickle = false;
  /// What follows the last of the plain pickles.
  std::uint64_t trailing_bytes = 0;
  bool big_endian = false;
  bool is_torchscript = false;
  bool has_constants = false;
  /// Some module keeps its weights packed, where no parameter or buffer holds them.
  bool has_quantized_modules = false;
  /// What record_of() gave when tensorgraft wrote the file.
  std::string record;
  /// TorchScript's source text, by module name.
  std::map<std::string, std::string, std::less<>> code;
  /// The storages' keys, and by their numbers there, the bytes.
  StringTable keys;
  std::vector<std::shared_ptr<Extent>> extents;

 private:
  Storage pickled_storage(pickle::Value call) const;

  /// By the identity of the call, since tensors may share a storage.
  mutable std::map<const void*, Storage> pickled_storages_;
};

/// A string or an integer as text, as keys of storages and of parameters may be either.
inline std::string id_text(pickle::Value id) {
  return id.is_string() ? std::string(id.text()) : std::to_string(id.integer());
}

bool starts_like_legacy_stream(std::string_view head);
/// Whether a zip archive is one that torch.save or torch.jit.save wrote, even if it is damaged.
bool is_torch_zip(const Candidate& file);
/// Whether a zip archive has a member of one of these names, in whatever folder.
bool has_zip_member(const Candidate& file, std::span<const std::string_view> names);

}  // namespace tensorgraft::torch
