sources = files('dma_engine.cpp')
internal = [dpdk_headers]
args = hidden_from_sanitizer + ['-DALLOW_EXPERIMENTAL_API']
