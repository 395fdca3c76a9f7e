/* A job in a container may have an older glibc than the machine that built us. glibc 2.32 to 2.34
 * gave these functions new symbol versions; ask for the first ones, which every release has. */
#pragma once

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#define FIRST_GLIBC_WITH_DLADDR1 "GLIBC_2.3.3"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#define FIRST_GLIBC_WITH_DLADDR1 FIRST_GLIBC
#else
#error "the recorder supports x86-64 and aarch64"
#endif

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@" FIRST_GLIBC)
__asm__(".symver dladdr1,dladdr1@" FIRST_GLIBC_WITH_DLADDR1);
FIRST_VERSION(dladdr);
FIRST_VERSION(dlerror);
#ifndef DEFINES_DLOPEN
FIRST_VERSION(dlopen);
#endif
FIRST_VERSION(dlsym);
FIRST_VERSION(pthread_create);
FIRST_VERSION(pthread_detach);
FIRST_VERSION(pthread_getspecific);
FIRST_VERSION(pthread_key_create);
FIRST_VERSION(pthread_mutex_trylock);
FIRST_VERSION(pthread_setspecific);
FIRST_VERSION(pthread_sigmask);
#endif
