#include "engine/host_interface.hpp"
