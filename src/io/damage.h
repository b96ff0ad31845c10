#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// Whether the error tells of files that are damaged or missing, rather than of the request.
inline bool is_damage(const Error& error) {
  return error.kind() == ErrorKind::data_loss || error.kind() == ErrorKind::not_found;
}

/// What a reader found wrong and could get past. Readers are neither strict nor lenient: they
/// record, and their caller either fails with the whole picture or rescues the rest.
class Damage {
 public:
  /// An error that names a tensor means that the tensor is lost. Only its first error is kept.
  void add(Error error);
  /// The same for `tensor`, whichever the error names: several may share the damaged bytes.
  void lose(const std::string& tensor, const Error& cause);

  /// Runs `body`, and returns true. If that throws damage, records `tensor` as lost and returns
  /// false.
  template <typename Body>
  bool attempt(const std::string& file, std::string_view tensor, const Body& body) {
    try {
      body();
      return true;
    } catch (Error& error) {
      error.in_file(file).in_tensor(std::string(tensor));
      if (!is_damage(error)) throw;
      lose(std::string(tensor), error);
      return false;
    }
  }

  /// Records `tensor` as lost unless the file holds all of the range.
  void require(const SourceRange& range, std::string_view tensor);
  /// Records that `file` should have at least `size` bytes.
  void expect_size(const Source& file, std::uint64_t size);
  /// Records that some values have no checksum, so that damage to them would not show.
  void note_unchecked_values() { has_unchecked_values_ = true; }
  /// Takes that back, since an archive's checksums cover the values.
  void note_checked_values() { has_unchecked_values_ = false; }
  /// Records that the checksums lie in another file than the values, which may be from another
  /// save.
  void note_checksums_apart() { has_checksums_apart_ = true; }
  /// Records that an intact index names every tensor, so that no damage can have taken a name.
  void note_all_names_known() { knows_all_names_ = true; }

  /// Replaces each error by one for the same file and tensor.
  template <typename Reword>
  void reword(const Reword& reworded) {
    for (Error& error : errors_) error = reworded(error);
  }

  const std::vector<Error>& errors() const { return errors_; }
  bool has_lost(std::string_view tensor) const { return lost_.contains(tensor); }
  bool has_lost_any() const { return !lost_.empty(); }
  /// For each file that is too short, how many bytes it lacks.
  const std::map<std::string, std::uint64_t>& missing_bytes() const { return missing_bytes_; }
  bool has_unchecked_values() const { return has_unchecked_values_; }
  bool has_checksums_apart() const { return has_checksums_apart_; }
  bool knows_all_names() const { return knows_all_names_; }

 private:
  std::vector<Error> errors_;
  std::set<std::string, std::less<>> lost_;
  std::map<std::string, std::uint64_t> missing_bytes_;
  bool has_unchecked_values_ = false;
  bool has_checksums_apart_ = false;
  bool knows_all_names_ = false;
};

}  // namespace tensorgraft
