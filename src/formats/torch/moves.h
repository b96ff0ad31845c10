#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tensorgraft::torch {

/// Tells from the renames of tensors where the modules that hold them went.
class ModuleMoves {
 public:
  struct Target {
    std::string path;
    /// The container that the tensors went to.
    std::size_t home;
    /// Where two modules want one path, the lower wins: the one nearer to the tensors.
    std::size_t doubt;
  };

  void add(std::string_view origin, std::string_view name, std::size_t home);

  /// Where `path` went, surest first; to several places if it was split. A module without tensors
  /// goes with its nearest ancestor that has some, looking no higher than `top`.
  std::vector<Target> follow(std::string_view path, std::string_view top) const;

 private:
  void note(std::string_view from, Target target);

  std::unordered_map<std::string, std::vector<Target>> targets_;
};

}  // namespace tensorgraft::torch
