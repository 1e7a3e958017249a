sources = files('agent.cpp')
