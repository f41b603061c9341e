metatrace_room(checkpoint USES formats convert cuda PRIVATE ${crypto_LIBRARY} Threads::Threads)
