#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "match/model/form.h"

namespace tensorgraft::matching {

/// Another layout than the one that a link's recipe assumes.
struct Alternative {
  /// The condition under which it is right.
  std::string when;
  /// Whether `steps` are for each source as it is stored, or else for each finished target.
  bool is_for_sources = false;
  std::vector<Steps> steps{};
  /// In place of steps: the target trades places with its sibling that has the same question.
  bool swaps = false;
};

/// What may be wrong even if the pair is right.
struct Question {
  std::string text;
  std::vector<Alternative> alternatives{};
};

/// How sources become targets, and why we think so.
struct Transform {
  Recipe recipe{};
  std::string evidence{};
  /// Why it is only a candidate, and when that one is right. Empty when it is sure.
  std::string doubt{};
  std::string when{};
  std::vector<Question> questions{};
  /// What the rows of a fused layer show as Recipe::groups, or 0.
  std::int64_t measured_groups = 0;
  bool has_same_name = false;
  bool has_assumed_role = false;
  /// Whether its layout is settled, so that no convention has to be looked at.
  bool is_arranged = false;
  /// The same layer in other sizes. The rules rename it, so that graft reports the mismatch.
  bool is_misfit = false;

  void add(const Alternative& layout);
};

/// One source and one target, several sources joined, or one cut into several targets.
struct Link {
  std::vector<Weight*> sources;
  std::vector<Weight*> targets;
  /// Shared by the links of repeated blocks.
  std::shared_ptr<const Transform> transform;
  /// How many members the side with one tensor holds along its first axis. 0 for no stack.
  std::size_t stacked = 0;
  /// For a source that serves again: the target that is copied. The steps then start from that.
  const Weight* original = nullptr;

  const Recipe& recipe() const { return transform->recipe; }
  const Layer& from() const { return *sources[0]->layer; }
  const Layer& to() const { return *targets[0]->layer; }
  bool is_single() const { return sources.size() + targets.size() == 2; }
  bool is_sure() const { return transform->doubt.empty() && !transform->is_misfit; }

  void mark_taken(bool is_taken) const;
  /// Changes the transform of this link alone.
  Transform& own_transform();
  void cast_doubt(std::string_view reason);
};

using Links = std::vector<Link>;

/// Appends `link`, and marks its weights as taken if it is sure.
void add(Links& links, Link link);
void add(Links& links, Weight* source, Weight* target, Transform transform);

}  // namespace tensorgraft::matching
