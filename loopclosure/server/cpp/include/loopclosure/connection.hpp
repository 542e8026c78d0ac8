// The byte stream to a server: a child of ours, or one that listens on a Unix socket.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "array.hpp"

extern "C" char** environ;

namespace loopclosure::detail {

inline Error system_failure(const std::string& what, int code) {
  return Error("ConnectionError", what + ": " + std::generic_category().message(code));
}

// An open socket. No other child of this program inherits it, since the server must notice when we are gone.
class Socket {
 public:
  explicit Socket(int descriptor) : descriptor_(descriptor) {
    if (descriptor < 0) throw system_failure("cannot make a socket", errno);
#ifndef SOCK_CLOEXEC
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
#endif
    const int room = 4 << 20;  // For an image in few writes. The system lowers it to its own limit.
    ::setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { ::close(descriptor_); }

  operator int() const { return descriptor_; }

#ifdef SOCK_CLOEXEC
  static constexpr int stream = SOCK_STREAM | SOCK_CLOEXEC;
#else
  static constexpr int stream = SOCK_STREAM;
#endif

 private:
  int descriptor_;
};

// One thread may send while another receives.
class Connection {
 public:
  explicit Connection(std::vector<std::string> command) {
    int ends[2] = {-1, -1};
    ::socketpair(AF_UNIX, Socket::stream, 0, ends);
    socket_.emplace(ends[0]);
    const Socket theirs(ends[1]);
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, theirs, STDOUT_FILENO);
    // In a process group of its own it misses the terminal's Ctrl-C, so this program can still finish its map.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    const int failure = ::posix_spawnp(&child_, words[0], &actions, &attributes, words.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) throw system_failure("cannot start " + command[0], failure);
  }

  Connection(const std::string& path, std::chrono::milliseconds patience) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (path.size() >= sizeof address.sun_path) throw system_failure("cannot connect to " + path, ENAMETOOLONG);
    path.copy(address.sun_path, path.size());
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (::connect(socket_.emplace(::socket(AF_UNIX, Socket::stream, 0)), reinterpret_cast<sockaddr*>(&address),
                     sizeof address) != 0) {
      const int failure = errno;
      const bool starting = failure == ENOENT || failure == ECONNREFUSED || failure == EINTR;
      if (!starting || std::chrono::steady_clock::now() > deadline) {
        throw system_failure("cannot connect to " + path, failure);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

  ~Connection() {
    hang_up();
    wait_for_exit();
  }

  // False if the server is gone.
  bool send(const std::vector<char>& bytes) {
    return transfer(bytes.size(), [&](std::size_t done) {
      return ::send(*socket_, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
    });
  }

  // The next message, or nothing if the server is gone.
  std::optional<msgpack::object_handle> receive(std::size_t most_bytes = UINT32_MAX) {
    std::uint32_t length = 0;
    if (!read(reinterpret_cast<char*>(&length), sizeof length)) return std::nullopt;
    if (length > most_bytes) throw std::length_error("it does not start with a message's length");
    std::vector<char> body(length);
    if (!read(body.data(), length)) return std::nullopt;
    // No list can be longer than the message that holds it.
    return msgpack::unpack(body.data(), length, nullptr, nullptr, {length, length, length, length, 0, 32});
  }

  // Wakes any thread in `send` or `receive`. The server then closes its map and exits.
  void hang_up() { ::shutdown(*socket_, SHUT_RDWR); }

  // How our child ended, as the end of a sentence; empty for a server that is not our child.
  std::string wait_for_exit() {
    int status = 0;
    pid_t ended = 0;
    while (child_ > 0 && (ended = ::waitpid(child_, &status, 0)) < 0 && errno == EINTR) continue;
    child_ = 0;
    if (ended <= 0) return "";
    return WIFSIGNALED(status) ? ", killed by signal " + std::to_string(WTERMSIG(status))
                               : ", with exit code " + std::to_string(WEXITSTATUS(status));
  }

 private:
  bool read(char* bytes, std::size_t size) {
    return transfer(size, [&](std::size_t done) { return ::recv(*socket_, bytes + done, size - done, 0); });
  }

  template <class Step>
  static bool transfer(std::size_t size, Step step) {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = step(done);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    return true;
  }

  std::optional<Socket> socket_;
  pid_t child_ = 0;
};

}  // namespace loopclosure::detail
