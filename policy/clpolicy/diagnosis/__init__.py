"""Explain why OpenCL does not list a GPU, with a cause, the evidence for it and a fix.

`clpolicy doctor` prints these diagnoses, and a bind puts them in its warning about a *missing
GPU*: one that the system shows and OpenCL does not list.

A *card* is one GPU as the kernel shows it. A program reaches a card through a *chain*: the kernel's
driver, the card's files in /dev, and an OpenCL driver. Each thing that must hold on that way is a
*link*. The links are tested in order, and the first that is broken gives the diagnosis.

This folder is pure: it reads no file and no variable. `runtime/observing/gpu_stack.py` reads the
computer into one plain value, a `System`, and everything here works on that value.

Start reading at `comparing.py`, which finds the missing cards, and go on to `chains.py`, which
tests the links for one card. The other modules are of five kinds:

* The records: `system.py`, `cards.py`, `places.py` and `inquiry.py`.
* The links, from the hardware upwards: `kernel.py`, `device_nodes.py`, `loading.py` and
  `serving.py`. If no link is broken, `unknown.py` says what was tested.
* The systems that reach a GPU in another way: `wsl.py`, `android.py` and `windows.py`.
* The fixes that several links share: `installing.py`, `nvidia_module.py` and `shadows.py`.
* The tables of hardware and software: `known_drivers.py`, `pci_ids.py`, `on_chip.py` and
  `packages.py`. The table in `advice.py` holds the commands that a link may advise.
"""
