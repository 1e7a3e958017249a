# A Multiboot kernel that never stops dirtying memory. It adds one to the first word of every
# STRIDE bytes from START to END, again and again. The assembler is given those three.
        .set MAGIC, 0x1badb002
        .long MAGIC, 0, -MAGIC

        .globl _start
_start: mov $START, %eax
next:   incl (%eax)
        add $STRIDE, %eax
        cmp $END, %eax
        jb next
        jmp _start
