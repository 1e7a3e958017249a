// The bundle's provider has its own copy of libgcc's unwinder, which fills in a table when it first
// unwinds. A thread's cancellation starts in the system's copy, and ours would abort without that.
#include <unwind.h>

namespace {

[[gnu::constructor]] void prepare_unwinder() {
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

}  // namespace
