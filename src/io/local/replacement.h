#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "io/staging.h"

namespace tensorgraft {

// The entries of a staging directory that Staging and Replacement share.
inline constexpr std::string_view new_folder_name = "new";
inline constexpr std::string_view old_folder_name = "old";
inline constexpr std::string_view unfinished_journal_name = "journal.part";

/// What a file of the output is called in the staging directory, which has no subfolders.
std::string staged_name(std::string_view name);

/// The renames that replace the files of one checkpoint by those of another. The old go aside into
/// `old/` of the staging directory, index first, and the new come from its `new/`, index last.
///
/// A journal names them all, and where each file lies tells how far the commit got. So from any
/// point, also in another process after a crash, it can go either way.
class Replacement {
 public:
  using NewFiles = std::vector<std::pair<Stage, std::string>>;

  /// Writes the journal. Nothing has moved yet.
  static Replacement begin(const Path& root, std::vector<std::string> old_files, NewFiles new_files,
                           bool sync);
  static bool is_pending(const Path& root);
  /// Throws when someone has put other files in place since, which either way would destroy.
  static Replacement resume(const Path& root);

  /// Whether all new files of a stage are in place. False when it has none.
  bool has_reached(Stage stage) const;

  /// Moves the old files aside and the new ones in, as far as that is still to do.
  void go_forward() const;
  /// Undoes the moves. Must not be called once a pointer is in place, since its old version is
  /// gone.
  void go_back() const;
  /// Removes the journal, after which the version that is not in place may be deleted.
  void end() const;

 private:
  using Names = std::set<std::string>;

  Replacement(const Path& root, bool sync);

  void read_journal();
  bool was_disturbed() const;
  Names names_in(const Path& place) const;
  /// The old and new files that lie in a subfolder of the output's directory.
  Names nested_names() const;
  void move(const std::string& name, const Path& from, const Path& to) const;
  void flush(const Path& directory) const;

  Path root_;
  Path directory_;
  Path staged_;
  Path aside_;
  bool sync_;
  std::vector<std::string> old_files_;
  NewFiles new_files_;
};

}  // namespace tensorgraft
