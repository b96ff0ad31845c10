#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace tensorgraft::redis {

/// Whom to trust, and who we are. Threads may share it.
class TlsContext {
 public:
  /// Any file may be empty. Without `key_file`, the key is in `cert_file`.
  TlsContext(const std::string& ca_file, const std::string& cert_file, const std::string& key_file);

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
};

/// Turns plain bytes into those for the wire, and back. It never touches a socket, so it cannot
/// block or raise SIGPIPE. Each call appends what is to be sent to `wire`.
class TlsSession {
 public:
  /// The certificate must name `host` or, as cluster nodes announce bare addresses, `cluster_host`.
  TlsSession(const TlsContext& context, std::string host, std::string cluster_host,
             std::string& wire);

  /// Whether the server has proved its name.
  bool established() const { return established_; }

  /// Only once established.
  void encrypt(std::string_view plain, std::string& wire);
  /// Takes bytes from the wire, and returns the plain ones that they complete.
  std::string decrypt(std::string_view received, std::string& wire);

 private:
  void shake_hands();
  void check(int result) const;
  void drain(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  std::string host_;
  std::string cluster_host_;
  bool established_ = false;
};

}  // namespace tensorgraft::redis
