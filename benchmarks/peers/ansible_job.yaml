# The small job for Ansible.
- hosts: all
  gather_facts: false
  tasks:
    - copy: {src: files, dest: ~/job/}
      register: copied
    - shell: "set -- {{ 'restart' if copied.changed else 'keep' }}\n{{ lookup('file', 'serve.sh') }}"
