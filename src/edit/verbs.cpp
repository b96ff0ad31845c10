#include "edit/verbs.h"

#include <algorithm>

namespace tensorgraft {

std::span<const Verb> verbs() {
  static const std::vector<Verb> table{
      {{"root", {"NODE"}, "Keep that subtree and make it the root"}, edits::root},
      {{"rename-prefix", {"OLD", "NEW"}, "Replace leading text; an empty OLD adds a prefix"},
       edits::rename_prefix,
       Scope::node},
      {{"strip-prefix", {"OLD"}, "Cut leading text"}, edits::strip_prefix, Scope::node},
      {{"unwrap", {}, "Remove segments that wrappers add, such as module and _orig_mod"},
       edits::unwrap},
      {{"move", {"OLD", "NEW"}, "Move a tensor, or a node with all below it"},
       edits::move,
       Scope::node},
      {{"sub", {"REGEX", "TEXT"}, "Replace every match; \\1 or $1 is a group"},
       edits::sub,
       Scope::regex},
      {{"rename", {"PATTERN", "TEMPLATE"}, "Rename, as in h.{i}.* layers.{i+1}.*"},
       edits::rename,
       Scope::names},
      {{"copy", {"PATTERN", "TEMPLATE"}, "Add a copy under another name"},
       edits::copy,
       Scope::shapes},
      {{keep_verb, {"GLOB"}, "Keep only these tensors and values; keeps add up"}, edits::keep},
      {{"drop", {"GLOB"}, "Remove these tensors, with their slots and scales"},
       edits::drop,
       Scope::names},
      {{"drop-optimizer", {}, "Remove slots and optimizer counters"}, edits::drop_optimizer},
      {{"cast", {"[GLOB=]DTYPE"}, "Cast floating tensors; without a glob, the weights"},
       edits::cast_to,
       Scope::cast},
      {{"dequantize", {"DTYPE"}, "Replace quantized weights and their scales by floats"},
       edits::dequantize},
      {{"transpose", {"PATTERN"}, "Swap the last two axes"}, edits::transpose, Scope::shapes},
      {{"permute", {"PATTERN", "AXES"}, "Reorder axes, as in 3,2,0,1"},
       edits::permute,
       Scope::shapes},
      {{"reshape", {"PATTERN", "SIZES"}, "The same values in another shape, as in -1,768"},
       edits::reshape,
       Scope::shapes},
      {{"slice", {"PATTERN", "SLICE"}, "Keep a part, as in 0:4,:"}, edits::slice, Scope::shapes},
      {{"resize", {"PATTERN", "SIZES"}, "Cut, or pad with zeros, as in 32008,_"},
       edits::resize,
       Scope::shapes},
      {{"split", {"PATTERN", "AXIS", "TEMPLATE"}, "Cut, as in qkv 0 {q,k,v}; 0/8 goes by 8 heads"},
       edits::split,
       Scope::shapes},
      {{"concat",
        {"PATTERN", "AXIS", "TEMPLATE"},
        "Join, as in {q,k,v} 0 qkv; 0/8 goes by 8 heads"},
       edits::concat,
       Scope::shapes},
      {{"stack", {"PATTERN", "AXIS", "TEMPLATE"}, "Join along a new axis, as in e.{n}.w 0 e.w"},
       edits::stack,
       Scope::shapes},
      {{"unstack", {"PATTERN", "AXIS", "TEMPLATE"}, "Take an axis apart, as in e.w 0 e.{n}.w"},
       edits::unstack,
       Scope::shapes},
      {{"rotary", {"PATTERN", "HEADS", "LAYOUT"}, "Reorder each head's rows into pairs or halves"},
       edits::rotary},
      {{"interpolate", {"PATTERN", "OLD", "NEW"}, "Resample positions, as from 14x14 to 24x24"},
       edits::interpolate},
      {{"repartition",
        {"PATTERN", "N", "OLD", "NEW"},
        "Store in N partitions; OLD and NEW are div or mod"},
       edits::repartition,
       Scope::shapes},
      {{"with", {"PATH", "PREFIX"}, "Add another checkpoint's tensors, under PREFIX"},
       edits::with,
       Scope::all,
       true},
      {{"compute", {"TEMPLATE", "EXPRESSION"}, "Make or replace, as in '*.w' '[*.v] * [*.g] + 1'"},
       edits::compute},
      {{"lora", {"ADAPTER"}, "Merge a PEFT folder or a kohya file into the weights"},
       edits::lora,
       Scope::all,
       true},
      {{"fold", {}, "Make plain weights of unmerged adapters and weight norm"}, edits::fold},
      {{"lora-alpha", {"ALPHA"}, "State lora_alpha for the next --lora or --fold"},
       edits::lora_alpha},
      {{rules_verb, {"FILE"}, "Apply a file of edits, one a line, without the dashes"},
       nullptr,
       Scope::all,
       true},
  };
  return table;
}

bool has_path(const Edit& edit) {
  return !edit.arguments.empty() && std::ranges::any_of(verbs(), [&](const Verb& verb) {
    return verb.takes_path && verb.syntax.verb == edit.verb;
  });
}

}  // namespace tensorgraft
