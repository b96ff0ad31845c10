#include "match/layout/link.h"

namespace tensorgraft::matching {

void Transform::add(const Alternative& layout) {
  for (std::size_t i = 0; i < layout.steps.size(); ++i) {
    Steps& own = (layout.is_for_sources ? recipe.before : recipe.after)[i];
    own.insert(layout.is_for_sources ? own.begin() : own.end(), layout.steps[i].begin(),
               layout.steps[i].end());
  }
}

void Link::mark_taken(bool is_taken) const {
  for (Weight* source : sources) source->is_taken = is_taken;
  for (Weight* target : targets) target->is_taken = is_taken;
}

Transform& Link::own_transform() {
  auto own = std::make_shared<Transform>(*transform);
  transform = own;
  return *own;
}

void Link::cast_doubt(std::string_view reason) {
  if (!is_sure()) return;
  mark_taken(false);
  own_transform().doubt = reason;
}

void add(Links& links, Link link) {
  if (link.is_sure()) link.mark_taken(true);
  links.push_back(std::move(link));
}

void add(Links& links, Weight* source, Weight* target, Transform transform) {
  add(links, {{source}, {target}, std::make_shared<const Transform>(std::move(transform))});
}

}  // namespace tensorgraft::matching
