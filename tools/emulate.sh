#!/bin/bash
# Runs tools/emulated_checks.py on an Ice Lake that Bochs emulates, for hosts without AVX-512 VNNI.
#
#     tools/emulate.sh VMLINUZ
#
# It needs a Linux kernel, such as that in Debian's linux-image-cloud-amd64, and Debian's bochs,
# bochs-term, bochsbios, vgabios, busybox-static, cpio, genisoimage, isolinux and syslinux-common.
set -euo pipefail
kernel=$(realpath "$1")
cd "$(dirname "$0")/.."
project=$PWD scratch=$PWD/build/emulated python=$(realpath .venv/bin/python)
rm -rf "$scratch" && mkdir -p "$scratch"/{root/{bin,dev,proc,sys,tmp},disc}

# The machine holds only the files that the same checks used here, each at its own path.
.venv/bin/python tools/emulated_checks.py prepare "$scratch/root/expected" >"$scratch/files" 2>"$scratch/here"
grep '\.so' "$scratch/files" | xargs ldd "$python" 2>/dev/null | grep -o '/[^ :]*' >>"$scratch/files" || true
xargs realpath --no-symlinks <"$scratch/files" | sort -u |
    xargs cp --parents --dereference --preserve=timestamps -t "$scratch/root"
cp "$(command -v busybox)" "$scratch/root/bin"
cat >"$scratch/root/init" <<END
#!/bin/busybox sh
busybox mount -t proc proc /proc; busybox mount -t devtmpfs dev /dev
export PYTHONPATH=$project:$(echo "$project"/.venv/lib/python*/site-packages)
$python -S $project/tools/emulated_checks.py check /expected
busybox sleep 1; busybox poweroff -f
END
chmod +x "$scratch/root/init"

cd "$scratch"
(cd root && find . | cpio --quiet -o -H newc >../disc/initrd)
cp "$kernel" disc/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
# Linux rejects the sizes that Bochs gives for the compact forms of the saved registers.
echo "default linux initrd=initrd console=ttyS0 quiet mitigations=off nokaslr cryptomgr.notests" \
    "clearcpuid=xsaves,xsavec,fsrm,pku" >disc/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc
cat >bochsrc <<END
megs: 1024
cpu: model=corei7_icelake_u, ips=200000000
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: term
sound: driver=dummy
log: log
END
echo continue >commands
TERM=xterm script -qc "bochs -q -f bochsrc -rc commands" /dev/null >/dev/null || true
cat serial
grep -q "all passed" serial
