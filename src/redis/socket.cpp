#include "redis/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "io/descriptor.h"

namespace tensorgraft::redis {
namespace {

constexpr std::chrono::milliseconds poll_interval(50);

std::string reason(int code) { return std::generic_category().message(code); }

/// Returns errno's value, or 0.
int connect_within(int socket, const addrinfo& target, const WaitPolicy& wait_policy) {
  if (::connect(socket, target.ai_addr, target.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd writable{socket, POLLOUT, 0};
  if (!wait_policy.wait({&writable, 1}, Clock::now() + wait_policy.timeout)) return ETIMEDOUT;
  int code = 0;
  socklen_t size = sizeof code;
  return ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &code, &size) == 0 ? code : errno;
}

}  // namespace

bool WaitPolicy::wait(std::span<pollfd> sockets, Clock::time_point deadline) const {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const auto interval = std::clamp(left, std::chrono::milliseconds(0), poll_interval);
    const int ready = ::poll(sockets.data(), sockets.size(), static_cast<int>(interval.count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw system_error("wait for the server", "");
    if (ready == 0 && interval >= left) return false;
    if (on_wait) on_wait();
  }
}

std::string WaitPolicy::text() const {
  return formatted("{:g} s", std::chrono::duration<double>(timeout).count());
}

Disconnected::Disconnected(std::string cause, std::string server)
    : Error(ErrorKind::io, std::move(cause)) {
  in_file(std::move(server));
}

Socket::Socket(const Address& address, std::string name, const WaitPolicy& wait_policy)
    : name_(std::move(name)) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = ::getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    throw Disconnected(formatted("cannot find the host: {}", ::gai_strerror(code)), name_);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  int code = 0;
  try {
    for (const addrinfo* target = found; target != nullptr; target = target->ai_next) {
      number_ = ::socket(target->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
      code = number_ < 0 ? errno : connect_within(number_, *target, wait_policy);
      if (code == 0) break;
      close();
    }
  } catch (...) {
    close();
    throw;
  }
  if (code != 0) throw Disconnected("cannot connect: " + reason(code), name_);
  const int on = 1;
  ::setsockopt(number_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

std::size_t Socket::send(std::string_view bytes) {
  return transferred(::send(number_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::size_t Socket::receive(std::span<char> buffer) {
  const long result = ::recv(number_, buffer.data(), buffer.size(), 0);
  if (result == 0) throw Disconnected("the server closed the connection", name_);
  return transferred(result);
}

std::size_t Socket::transferred(long result) const {
  if (result >= 0) return result;
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw Disconnected("the connection was lost: " + reason(errno), name_);
}

void Socket::close() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

}  // namespace tensorgraft::redis
