#include "inspect/terminal.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <array>
#include <sstream>

#include "os/error.hpp"

namespace spindrift::app::inspect {
namespace {

/// The other screen, with no cursor and no wrapping.
constexpr std::string_view take_over = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view give_back = "\x1b[?7h\x1b[?25h\x1b[?1049l";

}  // namespace

Terminal::Terminal() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH})
    ::sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  signals_ = os::Descriptor{os::check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
  enter();
}

Terminal::~Terminal() { leave(); }

void Terminal::enter() {
  os::check(::tcgetattr(STDIN_FILENO, &original_), "tcgetattr");
  termios by_key = original_;
  by_key.c_lflag &= ~tcflag_t{ICANON | ECHO};
  by_key.c_cc[VMIN] = 1;
  ::tcsetattr(STDIN_FILENO, TCSANOW, &by_key);
  os::write_all(STDOUT_FILENO, take_over);
}

void Terminal::leave() const {
  // The terminal may have gone.
  [[maybe_unused]] const ssize_t written =
      ::write(STDOUT_FILENO, give_back.data(), give_back.size());
  ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &original_);
}

void Terminal::show(const std::string& text) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const int rows = size.ws_row != 0 ? size.ws_row : 24;
  const int columns = size.ws_col != 0 ? size.ws_col : 80;
  std::string screen;
  std::istringstream lines{text};
  for (int row = 1; row <= rows; ++row) {
    std::string line;
    std::getline(lines, line);
    const bool is_heading = line.starts_with('\t');
    screen += fmt::format("\x1b[{};1H\x1b[{}m{:<{}.{}}\x1b[0m", row, is_heading ? 7 : 0,
                          line.substr(is_heading ? 1 : 0), columns, columns);
  }
  os::write_all(STDOUT_FILENO, screen);
}

Terminal::Event Terminal::wait(Duration longest) {
  std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(std::max(longest, Duration{}));
  if (::poll(watched.data(), watched.size(), static_cast<int>(limit.count())) == 0)
    return Event::timeout;
  if (watched.front().revents != 0) return on_signal();
  char key = 0;
  const bool has_ended = watched.back().revents != 0 && ::read(STDIN_FILENO, &key, 1) != 1;
  return has_ended || key == 'q' || key == 'Q' ? Event::quit : Event::redraw;
}

Terminal::Event Terminal::on_signal() {
  signalfd_siginfo signal{};
  os::check(::read(signals_.get(), &signal, sizeof signal), "read");
  if (signal.ssi_signo != SIGTSTP)
    return signal.ssi_signo == SIGWINCH ? Event::redraw : Event::quit;
  leave();
  ::raise(SIGSTOP);
  enter();
  return Event::redraw;
}

}  // namespace spindrift::app::inspect
