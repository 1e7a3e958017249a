#include "monitor/http_endpoint.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <vector>

#include "monitor/visitor.hpp"
#include "os/poller.hpp"

namespace spindrift::monitor {
namespace {

/// One more connection pushes the oldest out, so those that say nothing cannot keep others waiting.
constexpr std::size_t max_visits = 16;
constexpr std::size_t max_request = 8192;

std::string response(std::string_view status, std::string_view body) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nAllow: GET\r\nConnection: close\r\n\r\n{}",
      status, body.size(), body);
}

}  // namespace

HttpEndpoint::HttpEndpoint(os::Descriptor listener, Metrics metrics)
    : listener_(std::move(listener)), metrics_(std::move(metrics)) {
  os::check(::fcntl(listener_.get(), F_SETFL, O_NONBLOCK), "fcntl");
  thread_ = std::jthread{[this](const std::stop_token& stop) {
    const std::stop_callback wake{stop, [this] { os::ring(stop_); }};
    while (!stop.stop_requested()) {
      try {
        serve();
      } catch (const std::exception&) {
        // Memory or descriptors have run out, and may come back.
        visits_.clear();
        os::wait_readable(stop_, 100ms);
      }
    }
  }};
}

void HttpEndpoint::serve() {
  std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}};
  const std::size_t first_visit = watched.size();
  for (const Visit& visit : visits_)
    watched.push_back(
        {visit.socket.get(), visit.unsent.empty() ? short{POLLIN} : short{POLLOUT}, 0});
  if (::poll(watched.data(), watched.size(), -1) < 0) return;
  for (std::size_t index = 0; index < visits_.size(); ++index) {
    if (watched[first_visit + index].revents != 0 && !advance(visits_[index]))
      visits_[index].socket = {};
  }
  std::erase_if(visits_, [](const Visit& visit) { return !visit.socket; });
  if (watched.front().revents != 0) accept();
}

void HttpEndpoint::accept() {
  const int socket = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
  visits_.push_back({os::Descriptor{os::check(socket, "accept")}});
  if (visits_.size() > max_visits) visits_.pop_front();
}

bool HttpEndpoint::advance(Visit& visit) const {
  if (visit.unsent.empty()) {
    std::array<char, max_request> bytes{};
    const ssize_t size = ::recv(visit.socket.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    visit.request.append(bytes.data(), static_cast<std::size_t>(size));
    if (visit.request.find("\r\n\r\n") == std::string::npos)
      return visit.request.size() < max_request;
    visit.unsent = answer(visit);
  }
  const ssize_t sent =
      ::send(visit.socket.get(), visit.unsent.data(), visit.unsent.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  visit.unsent.erase(0, static_cast<std::size_t>(sent));
  return !visit.unsent.empty();
}

std::string HttpEndpoint::answer(const Visit& visit) const {
  const std::string& request = visit.request;
  if (!request.starts_with("GET ")) return response("405 Method Not Allowed", "");
  const bool is_known =
      request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
  if (!is_known) return response("404 Not Found", "Try /metrics\n");
  // To listen on any other address is to publish everything.
  return response("200 OK",
                  metrics_(!is_on_loopback(listener_) || comes_from_operator(visit.socket)));
}

}  // namespace spindrift::monitor
