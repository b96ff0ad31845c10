#include "redis/client.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::redis {
namespace {

constexpr std::chrono::milliseconds first_pause(5);
constexpr std::chrono::milliseconds longest_pause(500);
constexpr std::size_t longest_quote = 300;

constexpr std::string_view asking_command = "*1\r\n$6\r\nASKING\r\n";

std::string_view hint_for(std::string_view code) {
  if (code == "NOAUTH") return "Put the password in TENSORGRAFT_REDIS_PASSWORD";
  if (code == "OOM") return "Its memory is full: prune old versions, or raise maxmemory";
  if (code == "READONLY") return "Give the URL of the primary";
  if (code == "MOVED" || code == "CROSSSLOT") return "A cluster's user needs +cluster|slots";
  return "";
}

/// Exponential back-off. The first retry is immediate, since most retries follow a redirection.
class BackOff {
 public:
  explicit BackOff(const WaitPolicy& wait_policy) : wait_policy_(wait_policy) {}

  void reset() { deadline_.reset(); }

  /// Waits before the next retry. Returns false once the WaitPolicy's timeout has passed.
  bool pause() {
    const Clock::time_point now = Clock::now();
    if (!deadline_) {
      deadline_ = now + wait_policy_.timeout;
      pause_ = first_pause;
      return true;
    }
    if (now >= *deadline_) return false;
    if (wait_policy_.on_wait) wait_policy_.on_wait();
    wait_policy_.wait({}, std::min(now + pause_, *deadline_));
    pause_ = std::min(pause_ * 2, longest_pause);
    return true;
  }

 private:
  const WaitPolicy& wait_policy_;
  std::optional<Clock::time_point> deadline_;
  std::chrono::milliseconds pause_{};
};

}  // namespace

Client::Client(std::shared_ptr<const Endpoint> endpoint, WaitPolicy wait_policy)
    : endpoint_(std::move(endpoint)), wait_policy_(std::move(wait_policy)), process_(::getpid()) {}

Client::Client(Endpoint endpoint, WaitPolicy wait_policy)
    : Client(std::make_shared<const Endpoint>(std::move(endpoint)), std::move(wait_policy)) {
  const Address& address = endpoint_->url.address;
  nodes_.push_back({address});
  Reply slots;
  try {
    slots = connection(0).call({"CLUSTER", "SLOTS"}, wait_policy_);
  } catch (Disconnected& error) {
    // The hint is for a server that accepts the connection and then drops it.
    if (error.cause().starts_with("cannot")) throw;
    throw error.with_hint(endpoint_->tls ? "It may want a client certificate: see --cert and --key"
                                         : "If it uses TLS, write rediss://");
  }
  if (slots.error_code() == "LOADING") slots = ask(address, {"CLUSTER", "SLOTS"});
  if (slots.error_code() == "NOAUTH" || slots.error_code() == "DENIED") throw refusal(slots);
  if (slots.is_error()) connection(0).refuse_sentinel(slots, wait_policy_);
  if (!slots.is_error()) within_file(name(), [&] { learn_slots(slots, 0); });
}

Client Client::sibling(std::chrono::milliseconds timeout) const {
  Client other(endpoint_, {timeout});
  for (const Node& node : nodes_) other.nodes_.push_back({node.address});
  other.owners_ = owners_;
  return other;
}

std::vector<Reply> Client::run(const Commands& commands) {
  std::vector<Reply> replies = deliver(commands, std::nullopt);
  const auto error = std::ranges::find_if(replies, &Reply::is_error);
  if (error != replies.end()) throw refusal(*error);
  return replies;
}

std::vector<Address> Client::masters() {
  if (!is_cluster()) return {nodes_.front().address};
  refresh_slots();
  std::vector<Address> addresses;
  for (const std::uint32_t node : std::set(owners_.begin(), owners_.end())) {
    addresses.push_back(nodes_[node].address);
  }
  return addresses;
}

Reply Client::ask(const Address& node, Words words) {
  return std::move(deliver(words, node_at(node, 0)).front());
}

Error Client::refusal(const Reply& reply) const {
  std::string_view text = std::string_view(reply.text()).substr(0, longest_quote);
  if (text.ends_with('.')) text.remove_suffix(1);
  return io_error("the server refused: {}", printable(text))
      .with_hint(std::string(hint_for(reply.error_code())))
      .in_file(name());
}

std::size_t Client::node_for(std::string_view key) const {
  return is_cluster() ? owners_[slot_of(key)] : 0;
}

/// Finds or adds the node at `address`. A missing host name means the host of the node `told_by`.
std::size_t Client::node_at(Address address, std::size_t told_by) {
  if (address.host.empty() || address.host == "?") address.host = nodes_[told_by].address.host;
  const std::size_t node = std::ranges::find(nodes_, address, &Node::address) - nodes_.begin();
  if (node == nodes_.size()) nodes_.push_back({std::move(address)});
  return node;
}

Connection& Client::connection(std::size_t node) {
  if (const pid_t process = ::getpid(); std::exchange(process_, process) != process) disconnect();
  auto& [address, connection] = nodes_[node];
  if (!connection) connection = std::make_unique<Connection>(*endpoint_, address, wait_policy_);
  return *connection;
}

void Client::disconnect() {
  for (Node& node : nodes_) node.connection.reset();
}

void Client::learn_slots(const Reply& ranges, std::size_t told_by) {
  owners_.resize(slot_count);
  for (const Reply& range : ranges.items()) {
    const std::vector<Reply>& fields = range.items(3);
    const std::vector<Reply>& master = fields[2].items(2);
    const std::int64_t first = fields[0].integer();
    const std::int64_t last = fields[1].integer();
    const std::optional<std::uint16_t> port = parse_port(std::to_string(master[1].integer()));
    if (first < 0 || first > last || last >= std::ssize(owners_) || !port) {
      throw io_error("the cluster's map of slots makes no sense");
    }
    const std::size_t node = node_at({master[0].is_nil() ? "" : master[0].text(), *port}, told_by);
    std::fill(&owners_[first], &owners_[last] + 1, node);
  }
}

/// Asks each node until one answers. If none does, the next commands report the failure.
void Client::refresh_slots() {
  slots_are_stale_ = false;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    try {
      const Reply ranges = connection(node).call({"CLUSTER", "SLOTS"}, wait_policy_);
      if (ranges.is_error()) continue;
      learn_slots(ranges, node);
      return;
    } catch (const Disconnected&) {
      if (std::exchange(nodes_[node].connection, nullptr)) ++lost_connections_;
    } catch (...) {
      disconnect();
      throw;
    }
  }
}

std::vector<Reply> Client::deliver(const Commands& commands, std::optional<std::size_t> node) {
  std::vector<Reply> replies(commands.size());
  std::vector<Pending> pending(commands.size());
  for (std::size_t i = 0; i < pending.size(); ++i) pending[i] = {i, node};
  const std::string gave_up = "Gave up after trying for " + wait_policy_.text();
  for (BackOff back_off(wait_policy_); !pending.empty(); disturbed_ |= !pending.empty()) {
    if (slots_are_stale_) refresh_slots();
    try {
      const std::size_t before = pending.size();
      pending = attempt(commands, pending, replies);
      if (pending.size() < before) back_off.reset();
    } catch (Disconnected& error) {
      disconnect();
      ++lost_connections_;
      slots_are_stale_ = is_cluster();
      if (!back_off.pause()) throw error.with_hint(gave_up);
      continue;
    } catch (...) {
      // Replies that are still in flight would be mistaken for those of the next commands.
      disconnect();
      throw;
    }
    if (!pending.empty() && !back_off.pause()) {
      throw refusal(replies[pending.front().index]).with_hint(gave_up);
    }
  }
  return replies;
}

/// Sends each pending command once, to all nodes concurrently. Returns those to send again.
std::vector<Client::Pending> Client::attempt(const Commands& commands,
                                             std::span<const Pending> pending,
                                             std::vector<Reply>& replies) {
  std::vector<std::vector<Pending>> shares(nodes_.size());
  for (const Pending& command : pending) {
    shares[command.node ? *command.node : node_for(commands.key(command.index))].push_back(command);
  }
  std::vector<Connection*> used;
  for (std::size_t node = 0; node < shares.size(); ++node) {
    if (shares[node].empty()) continue;
    Connection& to = *used.emplace_back(&connection(node));
    for (const Pending& command : shares[node]) {
      if (command.asking) to.queue(asking_command);
      to.queue(commands.bytes(command.index));
    }
  }
  Connection::exchange(used, wait_policy_);

  std::vector<Pending> again;
  for (std::size_t node = 0; node < shares.size(); ++node) {
    if (shares[node].empty()) continue;
    std::vector<Reply> answers = nodes_[node].connection->take_replies();
    auto answer = answers.begin();
    for (const Pending& command : shares[node]) {
      if (command.asking && (answer++)->error_code() == "NOPERM") throw refusal(answer[-1]);
      if (const auto next = follow_up(command, *answer, node)) again.push_back(*next);
      replies[command.index] = std::move(*answer++);
    }
  }
  return again;
}

/// Where to send a command again after this reply. Empty when the reply is final.
std::optional<Client::Pending> Client::follow_up(Pending command, const Reply& reply,
                                                 std::size_t told_by) {
  if (!reply.is_error()) return std::nullopt;
  const std::string_view code = reply.error_code();
  if (command.asking) command = {command.index, std::nullopt};
  if (code == "LOADING" || code == "BUSY" || code == "TRYAGAIN") return command;
  if (!is_cluster()) return std::nullopt;
  if (code == "CLUSTERDOWN" || code == "READONLY" || code == "MASTERDOWN") {
    slots_are_stale_ = true;
    return command;
  }
  // The reply is "MOVED SLOT HOST:PORT" or "ASK SLOT HOST:PORT".
  const std::vector<std::string_view> words = split(reply.text(), ' ');
  if ((code != "MOVED" && code != "ASK") || words.size() != 3) return std::nullopt;
  const std::optional<std::uint64_t> slot = parse_unsigned(words[1]);
  const std::optional<std::uint16_t> port = parse_port(last_segment(words[2], ':'));
  if (!slot || *slot >= slot_count || !port) return std::nullopt;
  const std::size_t node = node_at({std::string(parent_of(words[2], ':')), *port}, told_by);
  if (code == "ASK") return Pending{command.index, node, true};
  owners_[*slot] = node;
  return command;
}

}  // namespace tensorgraft::redis
