#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "redis/url.h"
#include "tensorgraft/error.h"

namespace tensorgraft::redis {

using Clock = std::chrono::steady_clock;

/// How long to wait for a server.
struct WaitPolicy {
  std::chrono::milliseconds timeout;
  /// Called about every 50 ms during a wait. It may throw to end the wait.
  std::function<void()> on_wait{};

  /// Polls until a socket is ready, and returns false at `deadline`. Without sockets, it sleeps.
  bool wait(std::span<pollfd> sockets, Clock::time_point deadline) const;
  /// "20 s"
  std::string text() const;
};

/// The connection was refused or has ended. A retry may succeed.
class Disconnected : public Error {
 public:
  Disconnected(std::string cause, std::string server);
};

/// A TCP connection that never blocks once it is made.
class Socket {
 public:
  /// `name` is what errors call the server.
  Socket(const Address& address, std::string name, const WaitPolicy& wait_policy);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(); }

  int number() const { return number_; }
  const std::string& name() const { return name_; }

  /// Each returns the number of bytes transferred, which may be 0.
  std::size_t send(std::string_view bytes);
  std::size_t receive(std::span<char> buffer);

 private:
  std::size_t transferred(long result) const;
  void close();

  std::string name_;
  int number_ = -1;
};

}  // namespace tensorgraft::redis
