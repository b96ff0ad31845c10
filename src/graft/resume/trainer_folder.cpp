#include "graft/resume/trainer_folder.h"

#include <algorithm>
#include <map>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "formats/reader.h"
#include "graft/result.h"
#include "graft/resume/resume.h"
#include "graft/resume/treatment.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

constexpr std::string_view optimizer_file = "optimizer.pt";

bool is_copied_state(std::string_view name) {
  return name == "scheduler.pt" || name == "scaler.pt" || name == "trainer_state.json" ||
         (name.starts_with("rng_state") && name.ends_with(".pth"));
}

Error cannot_resume(const Plan& plan, const std::string& why) {
  return invalid_argument(
             "--resume cannot tell which weight each state is for, as a Trainer's folder does not "
             "record their order, and {}. "
             "Without --resume the optimizer starts afresh",
             why)
      .in_file(plan.unedited.traits().folder->child(optimizer_file).text());
}

/// Each state keeps its position, so the two models must have the same parameters.
void require_same_parameters(const Plan& plan) {
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (decision->counterpart == nullptr && !repeats_a_tie(plan.target, target) &&
        !plan.target_layers().is_buffer(target))
      throw cannot_resume(plan, in_quotes(target.name) + " is new");
  }
  for (const Entry* entry : plan.unplaced) {
    if (!plan.source_layers().is_buffer(*entry))
      throw cannot_resume(plan, in_quotes(entry->name) + " is gone");
  }
  std::vector<const Entry*> weights;
  for (const Entry& entry : plan.unedited.entries()) {
    if (is_floating(entry.tensor.dtype())) weights.push_back(&entry);
  }
  const Treatments treatments(plan);
  if (const auto edited = std::ranges::find_if(
          weights, [&](const Entry* weight) { return treatments.is_rearranged(*weight); });
      edited != weights.end())
    throw cannot_resume(plan, "an edit drops or rearranges " + in_quotes((*edited)->name));
  if (const std::vector<std::string> names = treatments.unlike_their_shapes(weights);
      !names.empty())
    throw cannot_resume(plan,
                        "the graft treats weights of one shape differently: " + some_of(names));
}

Checkpoint open_optimizer(const Path& path) {
  Damage damage;
  Contents contents = open_file(path, damage);
  if (!damage.errors().empty()) throw Error(damage.errors().front());
  return Checkpoint(std::move(contents.entries), std::move(contents.traits));
}

/// The state of a weight that is not restored starts again from zero.
Tensor state_for(const Decision& weight, const Entry& state) {
  const Entry target{.name = state.name,
                     .tensor = Tensor::spec(state.tensor.dtype(), weight.target->tensor.shape()),
                     .role = Role::slot};
  if (!weight.takes_source()) return zeros(target.tensor.dtype(), target.tensor.shape());
  Decision slot{&target, &state};
  slot.follow(weight);
  return entry_of(slot).tensor;
}

}  // namespace

bool is_trainer_folder(const Checkpoint& checkpoint) {
  return checkpoint.traits().folder && checkpoint.traits().folder->child(optimizer_file).is_file();
}

void attach_training_state(Plan& plan) {
  require_same_parameters(plan);
  std::map<Shape, const Decision*> by_shape;
  bool changes = false;
  for (const Decision* decision : plan.listed) {
    if (decision->counterpart == nullptr || !is_floating(decision->target->tensor.dtype()))
      continue;
    by_shape.emplace(decision->counterpart->tensor.shape(), decision);
    changes |= decision->status != GraftStatus::restored;
  }
  const Path& folder = *plan.unedited.traits().folder;
  const Checkpoint optimizer = open_optimizer(folder.child(optimizer_file));
  std::vector<Entry> states(optimizer.all_entries().begin(), optimizer.all_entries().end());
  for (Entry& state : states) {
    if (!changes || state.tensor.shape().empty()) continue;
    const auto weight = by_shape.find(state.tensor.shape());
    if (weight == by_shape.end() || !is_floating(state.tensor.dtype()))
      throw cannot_resume(plan, formatted("no weight has the shape of {}, {}",
                                          in_quotes(state.name), to_string(state.tensor.shape())));
    state.tensor = state_for(*weight->second, state);
  }

  std::vector<std::string> names{std::string(optimizer_file)};
  std::vector<Attachment>& files = plan.attachments.files;
  files.push_back({Attachment::Kind::training, names[0], folder.child(names[0])});
  if (changes) files.back().content = Checkpoint(std::move(states), optimizer.traits());
  for (const std::string& name : folder.list()) {
    if (is_copied_state(name))
      files.push_back({Attachment::Kind::training, names.emplace_back(name), folder.child(name)});
  }
  plan.notes.push_back(taken_note(names));
}

}  // namespace tensorgraft
