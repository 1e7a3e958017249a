sources = files('card_mailbox.cpp', 'iotlb_engine.cpp', 'translator.cpp', 'vhost_function.cpp',
                'vhost_user.cpp')
