#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace tensorgraft::redis {

/// The trusted authorities and the client's certificate. Threads may share it.
class TlsContext {
 public:
  /// Any file may be empty. Without `key_file`, the key is in `cert_file`.
  TlsContext(const std::string& ca_file, const std::string& cert_file, const std::string& key_file);

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
};

/// Encrypts and decrypts in memory. It never touches a socket, so it cannot block or raise SIGPIPE.
/// Each call appends the bytes that must be sent to `wire`.
class TlsSession {
 public:
  /// The certificate must name `host` or, as cluster nodes announce bare addresses, `cluster_host`.
  TlsSession(const TlsContext& context, std::string host, std::string cluster_host,
             std::string& wire);

  /// Whether the handshake is complete and the server's certificate has been accepted.
  bool established() const { return established_; }

  /// May be called only once established() is true.
  void encrypt(std::string_view plain, std::string& wire);
  /// Takes bytes from the server, and returns the plain text of the records that they complete.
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
