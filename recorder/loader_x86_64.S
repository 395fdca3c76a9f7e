/* The code that gputap copies into a process to load the recorder. It is data in this library.
 *
 * `hijack` runs on a borrowed thread of the job. It starts `load` on a new thread and then puts the
 * borrowed one back as it was, all by itself: gputap may die at any instant, and nothing is left half
 * done. gputap/attach/loader.py fills in the table and the mailbox.
 */
#include <asm/unistd.h>

#define RED_ZONE 128
#define SCRATCH_BYTES 0x40000
#define XSAVE_BYTES 4096
#define XSAVE_PARTS 0x800ff /* x87 to AVX-512, and APX: all that libc may change */
#define MAILBOX 0x100000    /* where in the file the path arrives, after the library's bytes */
#define MAILBOX_BYTES 128
#define POLLS 4000          /* half a millisecond each */

    .intel_syntax noprefix
    .section .rodata
    .balign 16
blob:
    .ascii "gputap loader 1\0"
    .short end - blob, hijack - blob, unmasked - blob, table - blob
table:
.Lpthread_create:  .quad 0
.Lpthread_detach:  .quad 0
.Lerrno_location:  .quad 0
.Lregister_atfork: .quad 0
.Ldlopen:          .quad 0
.Ldlsym:           .quad 0
.Ldlerror:         .quad 0
.Lloading:         .quad 0 /* the address of a spare byte: 1 during dlopen */

.macro system number
    mov eax, \number
    syscall
.endm

/* To the mask on top of the stack. The old one goes where rdx points. */
.macro set_signal_mask
    mov edi, 2
    mov rsi, rsp
    mov r10d, 8
    system __NR_rt_sigprocmask
.endm

/* On entry the address to go back to is on the stack, below the red zone. */
hijack:
    pushfq
    .irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13
    push \register
    .endr
    cld
    push -1
    btr qword ptr [rsp], 32 /* setuid() in another thread waits for this one to take signal 33 */
    mov rdx, rsp
    set_signal_mask
    mov rbp, rsp
    /* A stack of our own: the borrowed thread's may be tiny. */
    xor edi, edi
    mov esi, SCRATCH_BYTES
    mov edx, 3
    mov r10d, 0x22
    or r8, -1
    xor r9d, r9d
    system __NR_mmap
    mov r12d, 12 /* ENOMEM; r12 tells gputap how it went */
    test rax, rax
    js 2f
    mov rbx, rax
    lea rsp, [rax + SCRATCH_BYTES - XSAVE_BYTES]
    mov eax, XSAVE_PARTS
    xor edx, edx
    xsave64 [rsp]
    call [rip + .Lerrno_location]
    mov r13, rax
    mov eax, [rax]
    push rax
    push rax
    mov rdi, rsp
    xor esi, esi
    lea rdx, [rip + load]
    call [rip + .Lpthread_create]
    mov r12d, eax
    test eax, eax
    jnz 1f
    mov rdi, [rsp]
    call [rip + .Lpthread_detach]
1:  pop rax
    pop rax
    mov [r13], eax
    mov eax, XSAVE_PARTS
    xor edx, edx
    xrstor64 [rsp]
    mov rsp, rbp
    mov rdi, rbx
    mov esi, SCRATCH_BYTES
    system __NR_munmap
2:  xor edx, edx
    set_signal_mask
unmasked:
    pop rax
    .irp register, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
    pop \register
    .endr
    popfq
    ret RED_ZONE

nap:
    push 500000
    push 0
    mov rdi, rsp
    xor esi, esi
    system __NR_nanosleep
    pop rax
    pop rax
    ret

/* A child forked in the middle of dlopen would die at its own next dlopen. Waits 200 ms at most. */
before_fork:
    mov r8d, 400
    mov r9, [rip + .Lloading]
1:  cmp byte ptr [r9], 0
    je 2f
    call nap
    dec r8d
    jnz 1b
2:  ret

loaded:
    mov rax, [rip + .Lloading]
    mov byte ptr [rax], 0
    ret

/* Makes a file in memory, waits for gputap to fill it, and loads it. The answer goes after the mailbox:
 * the result of gputap_start, or the loader's complaint. */
load:
    push rbx
    push rbp
    sub rsp, MAILBOX_BYTES + 8
    lea rdi, [rip + file_name]
    mov esi, 1 /* MFD_CLOEXEC */
    system __NR_memfd_create
    mov edi, eax
    mov esi, 1030 /* F_DUPFD_CLOEXEC, off the standard streams, which the job may have closed */
    mov edx, 3
    system __NR_fcntl
    mov ebx, eax
    system __NR_close
    mov edi, ebx
    mov esi, MAILBOX /* tells gputap that the number is final */
    system __NR_ftruncate
    mov ebp, POLLS
1:  mov edi, ebx
    mov rsi, rsp
    mov edx, MAILBOX_BYTES
    mov r10d, MAILBOX
    system __NR_pread64
    cmp eax, edx
    je 2f
    test eax, eax
    js 5f /* no file, or the job has closed it */
    call nap
    dec ebp
    jnz 1b
    jmp 4f
2:  mov rbp, [rip + .Lloading]
    mov byte ptr [rbp], 1
    lea rdi, [rip + before_fork]
    xor esi, esi
    lea rdx, [rip + loaded] /* in a child, nothing is being loaded */
    xor ecx, ecx
    call [rip + .Lregister_atfork]
    mov rdi, rsp
    mov esi, 2 /* RTLD_NOW */
    call [rip + .Ldlopen]
    mov byte ptr [rbp], 0
    test rax, rax
    jz 3f
    mov rdi, rax
    lea rsi, [rip + entry_name]
    call [rip + .Ldlsym]
    test rax, rax
    jz 3f
    xor edi, edi
    call rax
    mov [rsp], eax
    mov rsi, rsp
    mov edx, 1
    call answer
    jmp 5f /* the file stays open: debuggers look for the library there */
3:  call [rip + .Ldlerror]
    mov rsi, rax
    mov edx, 256
    call answer
4:  mov edi, ebx
    system __NR_close
5:  add rsp, MAILBOX_BYTES + 8
    pop rbp
    pop rbx
    ret

answer:
    mov edi, ebx
    mov r10d, MAILBOX + MAILBOX_BYTES
    system __NR_pwrite64
    ret

file_name:  .asciz "gputap-recorder"
entry_name: .asciz "gputap_start"
    .balign 16
end:

    .section .note.GNU-stack, "", @progbits
