metatrace_room(checkpoint USES formats convert cuda parallel PRIVATE ${crypto_LIBRARY} Threads::Threads)
