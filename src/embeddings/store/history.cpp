#include "embeddings/store/history.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/errors.h"
#include "base/text.h"
#include "codec/json.h"

namespace tensorgraft::embeddings {
namespace {

/// So many switches stay in the hash, so that a slow process finds its number taken.
constexpr std::uint64_t kept_switches = 8;

struct SwitchRecord {
  /// 0 when there has been no switch.
  std::uint64_t number = 0;
  /// The last is the one that went live.
  std::vector<std::string> identities;
};

SwitchRecord last_switch(VersionStore& store) {
  const redis::Reply reply = store.client().call({"HGETALL", store.history_key()});
  const std::vector<redis::Reply>& fields = reply.items();
  SwitchRecord last;
  std::string_view text = "[]";
  for (std::size_t i = 1; i < fields.size(); i += 2) {
    const std::uint64_t number = parse_unsigned(fields[i - 1].text()).value_or(0);
    if (number <= last.number) continue;
    last.number = number;
    text = fields[i].text();
  }
  const Json list = within_file(store.history_key(), [&] { return Json::parse(text); });
  for (const Json& identity : list.array()) last.identities.push_back(identity.string());
  return last;
}

void restore_pointer(VersionStore& store, const std::optional<std::string>& previous) {
  if (previous) {
    store.set(store.pointer_key(), *previous);
  } else {
    store.remove(store.pointer_key());
  }
}

/// A later switch may have moved the pointer before switch `number` did. This points it at the
/// version of the latest switch again.
void repeat_later_switches(VersionStore& store, std::uint64_t number) {
  for (SwitchRecord last; (last = last_switch(store)).number > number; number = last.number) {
    if (!last.identities.empty())
      store.set(store.pointer_key(), split(last.identities.back(), ':').front());
  }
}

}  // namespace

History::History(VersionStore& store) {
  const SwitchRecord last = last_switch(store);
  const std::optional<std::string> live_name = store.live();
  const std::vector<Manifest> registered = store.registered();
  number_ = last.number;
  std::map<std::string, const Manifest*> by_identity;
  for (const Manifest& manifest : registered) by_identity[manifest.identity()] = &manifest;
  for (const std::string& identity : last.identities) {
    if (const auto found = by_identity.find(identity); found != by_identity.end())
      versions_.push_back(*found->second);
  }
  if (!versions_.empty() && versions_.back().version != live_name &&
      store.exists(store.claim_key(versions_.back().version)) &&
      store.exists(store.manifest_key(versions_.back().version))) {
    pending_ = versions_.back();
  }
  const auto live = std::ranges::find(registered, live_name, &Manifest::version);
  has_live_ = live != registered.end();
  if (has_live_) follow_pointer(*live, registered);
}

/// The pointer differs from the record after a switch that was cut short, or was made by a release
/// that kept no history. All that is known of such a release's versions is their order.
void History::follow_pointer(const Manifest& live, const std::vector<Manifest>& registered) {
  if (const auto at = std::ranges::find(versions_, live.version, &Manifest::version);
      at != versions_.end()) {
    versions_.erase(at + 1, versions_.end());
    return;
  }
  std::erase_if(versions_, [&](const Manifest& one) { return live.began_before(one); });
  for (const Manifest& one : registered) {
    if (one.started == 0 && one.began_before(live) &&
        (versions_.empty() || versions_.back().began_before(one)))
      versions_.push_back(one);
  }
  versions_.push_back(live);
}

bool History::record(VersionStore& store, const Switch& change) const {
  const auto own = std::ranges::find(versions_, change.to.version, &Manifest::version);
  std::vector<std::string> identities;
  for (const Manifest& one : std::span(versions_.begin(), own)) {
    const bool is_rejected =
        change.is_rollback && own == versions_.end() && change.to.began_before(one);
    if (!is_rejected) identities.push_back(one.identity());
  }
  identities.push_back(change.to.identity());
  const std::string text = JsonWriter(0).strings(identities).finish();
  const std::string number = std::to_string(number_ + 1);
  return store.client().call({"HSETNX", store.history_key(), number, text}).integer() == 1;
}

void History::make_live(VersionStore& store, const Switch& change) {
  const std::optional<std::string> previous = store.live();
  change.require_whole();
  std::uint64_t number = 0;
  while (number == 0) {
    const History history(store);
    change.approve(history);
    if (history.record(store, change)) number = history.number_ + 1;
  }
  if (previous && previous != change.to.version && store.exists(store.manifest_key(*previous))) {
    store.set(store.replaced_key(*previous), std::to_string(time_now().time_since_epoch().count()));
    // The previous version's own switch may have been cut short before it deleted this key.
    store.remove(store.staged_key(*previous));
  }
  store.set(store.pointer_key(), change.to.version);
  try {
    change.require_whole();
  } catch (const Error&) {
    if (store.live() == change.to.version) restore_pointer(store, previous);
    throw;
  }
  store.remove(store.staged_key(change.to.version));
  store.remove(store.replaced_key(change.to.version));
  repeat_later_switches(store, number);
  if (number > kept_switches)
    store.client().call({"HDEL", store.history_key(), std::to_string(number - kept_switches)});
}

}  // namespace tensorgraft::embeddings
