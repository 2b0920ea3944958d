;;; cudap.el --- Debug CUDA with cudap, through dap-mode or dape  -*- lexical-binding: t; -*-

;; Version: 0.1.0
;; Package-Requires: ((emacs "28.1"))
;; Keywords: tools
;; SPDX-License-Identifier: Apache-2.0

;;; Commentary:

;; Loading this file makes cudap known to dap-mode and to dape, whichever is
;; loaded before or after it.  `cudap-debug' starts an entry of the project's
;; .vscode/launch.json.  `cudap-focus', `cudap-find', `cudap-warp',
;; `cudap-block', `cudap-grid', `cudap-info' and `cudap-why' work at a stop.

;;; Code:

(require 'cl-lib)
(require 'json)
(require 'seq)
(require 'subr-x)
(require 'thingatpt)

(defvar dape-configs)
(declare-function dap--cur-session "ext:dap-mode")
(declare-function dap--debug-session-active-frame "ext:dap-mode" t t)
(declare-function dap--debug-session-launch-args "ext:dap-mode" t t)
(declare-function dap--debug-session-thread-id "ext:dap-mode" t t)
(declare-function dap--make-request "ext:dap-mode")
(declare-function dap--select-thread-id "ext:dap-mode")
(declare-function dap--send-message "ext:dap-mode")
(declare-function dap--session-running "ext:dap-mode")
(declare-function dap-debug "ext:dap-mode")
(declare-function dap-register-debug-provider "ext:dap-mode")
(declare-function dap-register-debug-template "ext:dap-mode")
(declare-function dape "ext:dape")
(declare-function dape--config "ext:dape" t t)
(declare-function dape--current-stack-frame "ext:dape")
(declare-function dape--live-connection "ext:dape")
(declare-function dape-request "ext:dape")

(defgroup cudap nil
  "Debug CUDA programs."
  :group 'tools)

(defcustom cudap-program "cudap"
  "The cudap on this machine: a file, or a name on the variable `exec-path'."
  :type 'string)

;;;; Reaching cudap

(defun cudap--get (keys key)
  "Return the value of KEY in KEYS, or nil if it is null, false or empty."
  (let ((value (plist-get keys key)))
    (unless (member value '("" :null :json-false)) value)))

(defun cudap--long-form (value key)
  "Return VALUE as a plist.  Anything else stands for the value of KEY."
  (if (keywordp (car-safe value)) value (list key value)))

(defun cudap--quote (path)
  "Quote PATH for a POSIX shell, which is left to expand a leading ~/."
  (cond ((string-prefix-p "~/" path) (concat "~/" (cudap--quote (substring path 2))))
        ((string-match-p "\\`[a-zA-Z0-9_./+-]+\\'" path) path)
        (t (concat "'" (string-replace "'" "'\\''" path) "'"))))

(defun cudap--ssh (ssh)
  "Return ssh with the options and the host in the plist SSH."
  (let ((host (cudap--get ssh :host))
        (args (cudap--get ssh :args)))
    (unless (and (stringp host) (not (string-prefix-p "-" host)))
      (user-error "The key ssh needs a host, which cannot start with -.  Options go in its args"))
    (unless (and (sequencep args) (seq-every-p #'stringp args))
      (user-error "In the key ssh, args must be a list of strings"))
    `("ssh" "-T" "-o" "BatchMode=yes" ,@(append args nil) "--" ,host)))

(defun cudap--string (keys key)
  "Return the value of KEY in KEYS, which must be a string or unset."
  (let ((value (cudap--get keys key)))
    (unless (or (null value) (stringp value))
      (user-error "The key %s must be a string" (substring (symbol-name key) 1)))
    value))

(defun cudap--command (keys)
  "Return the adapter's command line for the launch KEYS."
  (let ((ssh (cudap--get keys :ssh))
        (connect (cudap--get keys :connect))
        (here (if (file-name-directory cudap-program) (expand-file-name cudap-program) cudap-program)))
    (cond
     ((and ssh connect) (user-error "Set the key ssh or connect, not both"))
     (ssh (let ((ssh (cudap--long-form ssh :host)))
            `(,@(cudap--ssh ssh) ,(cudap--quote (or (cudap--string ssh :cudap) "cudap")) "dap")))
     (connect (let* ((connect (cudap--long-form connect :address))
                     (address (or (cudap--string connect :address)
                                  (user-error "The key connect needs an address, such as gpu-box:4711")))
                     (pin (cudap--string connect :pin))
                     (token-file (cudap--string connect :tokenFile)))
                `(,here "dap" "--connect" ,address
                        ,@(and pin (list "--pin" pin))
                        ,@(and token-file (list "--token-file" (expand-file-name token-file))))))
     (t (list here "dap")))))

;;;; Completing the launch keys

(defun cudap--read-process (keys)
  "Ask for one of the user's processes, on the machine that KEYS lead to."
  (if (cudap--get keys :connect)
      (read-number "Process id on the server: ")
    (let* ((ssh (cudap--get keys :ssh))
           (ps `(,@(and ssh (cudap--ssh (cudap--long-form ssh :host))) "ps" "xww" "-o" "pid=" "-o" "args="))
           (lines (seq-filter (lambda (line) (string-match-p "\\`[0-9]+ " line))
                              (mapcar #'string-trim (apply #'process-lines ps)))))
      (string-to-number (completing-read "Attach to: " (nreverse lines) nil t)))))

(defun cudap--read-file (keys prompt)
  "Ask with PROMPT for a file on the machine that KEYS lead to."
  (if (cudap--get keys :remote)
      (read-string prompt)
    (expand-file-name (read-file-name prompt nil nil t))))

(defun cudap--complete (keys)
  "Return a copy of the launch KEYS, after asking for what they leave open."
  (let ((keys (copy-sequence keys))
        (process (or (cudap--get keys :processId) (cudap--get keys :pid))))
    (when (or (cudap--get keys :ssh) (cudap--get keys :connect))
      (setq keys (plist-put keys :remote t)))
    (cond
     ((cudap--get keys :core) keys)
     ((equal (plist-get keys :core) "") (plist-put keys :core (cudap--read-file keys "Core dump: ")))
     ((equal (plist-get keys :request) "attach")
      (if process keys (plist-put keys :processId (cudap--read-process keys))))
     ((cudap--get keys :program) keys)
     (t (plist-put keys :program (cudap--read-file keys "Program: "))))))

;;;; dap-mode

(defun cudap--dap-provider (keys)
  "Return what dap-mode needs to start cudap with the launch KEYS."
  (let ((command (cudap--command keys)))
    (thread-first (cudap--complete keys)
                  (plist-put :dap-server-path command)
                  (plist-put :__folder default-directory)
                  (plist-put :startup-function 'cudap--dap-stay-here))))

(defun cudap--dap-stay-here (keys)
  "Keep dap-mode from starting the adapter in the :cwd of KEYS.
That is the program's folder, which may be relative or on another machine."
  (when (plist-get keys :cwd)
    (setq default-directory (plist-get keys :__folder))))

(defun cudap--dap-session-p (session)
  "Return non-nil if SESSION of dap-mode is one of cudap."
  (equal (plist-get (dap--debug-session-launch-args session) :type) "cudap"))

(defun cudap--dap-on-event (handle session event)
  "Have dap-mode HANDLE an EVENT of SESSION, and follow cudap's focus.
By itself it stays on the thread that it shows when another one stops, and
fills the echo area with the events that it has no use for."
  (let ((name (and (cudap--dap-session-p session) (gethash "event" event))))
    (unless (member name '("changedCudaFocus" "module" "process"))
      (funcall handle session event))
    (when (equal name "stopped")
      (let ((thread (gethash "threadId" (gethash "body" event))))
        (unless (eql thread (dap--debug-session-thread-id session))
          (dap--select-thread-id session thread t))))))

(defun cudap--dap-evaluate (line)
  "Send LINE to the console of dap-mode's session.  Return nil if there is none."
  (when-let* (((featurep 'dap-mode))
              (session (dap--cur-session))
              ((dap--session-running session))
              ((cudap--dap-session-p session)))
    (let ((frame (dap--debug-session-active-frame session)))
      (dap--send-message
       (dap--make-request "evaluate" (cudap--evaluate-arguments line (and frame (gethash "id" frame))))
       (lambda (response)
         (cudap--show (if (gethash "success" response)
                          (gethash "result" (gethash "body" response))
                        (gethash "message" response))))
       session))
    t))

;;;; dape

(defun cudap--dape-config (keys)
  "Return what dape needs to start cudap with the launch KEYS."
  (let ((command (cudap--command keys)))
    (thread-first (cudap--complete keys)
                  (plist-put 'command (car command))
                  (plist-put 'command-args (cdr command)))))

(defun cudap--dape-nulls (value)
  "Return VALUE with :null for each nil in it, which dape would send as false."
  (cond ((null value) :null)
        ((consp value) (mapcar #'cudap--dape-nulls value))
        ((vectorp value) (vconcat (mapcar #'cudap--dape-nulls value)))
        (t value)))

(defun cudap--dape-evaluate (line)
  "Send LINE to the console of dape's session.  Return nil if there is none."
  (when-let* (((featurep 'dape))
              (connection (or (dape--live-connection 'stopped t) (dape--live-connection 'last t)))
              ((equal (plist-get (dape--config connection) :type) "cudap")))
    (dape-request connection :evaluate
                  (cudap--evaluate-arguments line (plist-get (dape--current-stack-frame connection) :id))
                  (lambda (body problem) (cudap--show (or problem (plist-get body :result)))))
    t))

;;;; launch.json

(defun cudap--delete-outside-strings (regexp)
  "Delete group 1 of each match of REGEXP that is in no string of the JSON here."
  (goto-char (point-min))
  (while (re-search-forward (concat "\"\\(?:[^\"\\]\\|\\\\.\\)*\"\\|" regexp) nil t)
    (when (match-beginning 1)
      (replace-match (make-string (cl-count ?\n (match-string 1)) ?\n) t t nil 1))))

(defun cudap--entries (file)
  "Return the entries of type cudap in FILE, a launch.json."
  (with-temp-buffer
    (insert-file-contents file)
    (cudap--delete-outside-strings "\\(//.*\\|/\\*[^z-a]*?\\*/\\)")
    (cudap--delete-outside-strings "\\(,\\)[ \t\r\n]*[]}]")
    (goto-char (point-min))
    (let ((json-object-type 'plist) (json-array-type 'vector) (json-key-type nil) (json-false :json-false))
      (seq-filter (lambda (entry) (and (listp entry) (equal (plist-get entry :type) "cudap")))
                  (condition-case nil
                      (plist-get (json-read) :configurations)
                    (error (user-error "%s:%d: this is not JSON" file (line-number-at-pos))))))))

(defun cudap--variable (name folder)
  "Return the value of VS Code's variable NAME for the project in FOLDER."
  (pcase name
    ((or "workspaceFolder" "workspaceRoot") (directory-file-name folder))
    ((and "file" (guard buffer-file-name)) buffer-file-name)
    ((and "fileDirname" (guard buffer-file-name)) (directory-file-name (file-name-directory buffer-file-name)))
    ((and "fileBasenameNoExtension" (guard buffer-file-name)) (file-name-base buffer-file-name))
    ((pred (string-prefix-p "env:")) (or (getenv (substring name 4)) ""))
    ((pred (string-suffix-p "pickProcess")) "")
    (_ (read-string (format "Value of ${%s}: " name)))))

(defun cudap--expand (value folder)
  "Return VALUE with VS Code's variables filled in for the project in FOLDER."
  (cond
   ((stringp value)
    (replace-regexp-in-string
     "\\${[^}]+}" (lambda (found) (save-match-data (cudap--variable (substring found 2 -1) folder))) value t t))
   ((vectorp value) (vconcat (cudap--expand (append value nil) folder)))
   ((consp value) (mapcar (lambda (item) (cudap--expand item folder)) value))
   (t value)))

(defun cudap--for-this-system (entry)
  "Return ENTRY with the keys of its section for this system in force."
  (cl-loop with keys = (copy-sequence entry)
           for (key value) on (plist-get entry (pcase system-type ('darwin :osx) ('windows-nt :windows) (_ :linux)))
           by #'cddr
           do (setq keys (plist-put keys key value))
           finally return keys))

(defun cudap--choose-entry ()
  "Return the launch keys that the user picks from the nearest launch.json."
  (let* ((folder (locate-dominating-file default-directory ".vscode/launch.json"))
         (entries (and folder (cudap--entries (expand-file-name ".vscode/launch.json" folder))))
         (named (mapcar (lambda (entry) (cons (plist-get entry :name) entry)) entries)))
    (if entries
        (let ((entry (if (cdr entries) (cdr (assoc (completing-read "Debug: " named nil t) named)) (car entries))))
          (cudap--expand (cudap--for-this-system entry) (expand-file-name folder)))
      (list :type "cudap" :request "launch" :name "cudap"))))

;;;; Commands

(defun cudap--evaluate-arguments (line frame)
  "Return the arguments that run LINE in the console, in the frame with id FRAME."
  `(:expression ,line :context "repl" ,@(and frame (list :frameId frame))))

(defun cudap--show (text)
  "Show TEXT in the echo area, or in a window if it is too long for that."
  (with-current-buffer (get-buffer-create "*cudap*")
    (special-mode)
    (let ((inhibit-read-only t))
      (erase-buffer)
      (insert text))
    (goto-char (point-min))
    (display-message-or-buffer (current-buffer))))

(defun cudap--console (&rest words)
  "Run the line made of WORDS in cudap's console, and show its answer."
  (let ((line (string-trim (string-join words " "))))
    (or (cudap--dap-evaluate line)
        (cudap--dape-evaluate line)
        (user-error "Nothing is being debugged.  Start with M-x cudap-debug"))))

(defun cudap--read-expression (over)
  "Return the region, or ask for an expression to evaluate OVER some threads."
  (if (use-region-p)
      (buffer-substring-no-properties (region-beginning) (region-end))
    (let ((default (thing-at-point 'symbol t)))
      (read-string (format-prompt "Across the %s" default over) nil nil default))))

;;;###autoload
(defun cudap-debug (keys)
  "Start debugging with the launch KEYS, a plist.
Interactively, they are an entry of type cudap in the nearest
.vscode/launch.json.  If there is none, ask for a program.
Use whichever of dap-mode and dape is loaded, or else installed."
  (interactive (list (cudap--choose-entry)))
  (pcase (or (seq-find #'featurep '(dap-mode dape))
             (seq-find (lambda (client) (require client nil t)) '(dap-mode dape)))
    ('dap-mode (dap-debug keys))
    ('dape (dape `(fn cudap--dape-config ,@(cudap--dape-nulls keys))))
    (_ (user-error "Install dap-mode or dape"))))

(defun cudap-focus (coordinates)
  "Move the focus to COORDINATES, such as \"block 3 thread 9\".
With an empty string, show where it is."
  (interactive "sFocus (as in block 3 thread 9): ")
  (cudap--console "cuda" coordinates))

(defun cudap-find (condition)
  "Focus the first thread of the launch in which CONDITION holds."
  (interactive "sFind a thread where: ")
  (cudap--console "cuda find" condition))

(defun cudap-warp (expression)
  "Sum up EXPRESSION over the threads of the focused warp."
  (interactive (list (cudap--read-expression "warp")))
  (cudap--console "@warp" expression))

(defun cudap-block (expression)
  "Sum up EXPRESSION over the threads of the focused block."
  (interactive (list (cudap--read-expression "block")))
  (cudap--console "@block" expression))

(defun cudap-grid (expression)
  "Sum up EXPRESSION over the resident threads of the focused launch."
  (interactive (list (cudap--read-expression "grid")))
  (cudap--console "@grid" expression))

(defun cudap-info (table)
  "Show TABLE, such as \"kernels\" or \"threads block 3\"."
  (interactive (list (completing-read "List: " '("devices" "kernels" "blocks" "threads" "sms" "warps" "lanes"))))
  (cudap--console "info cuda" table))

(defun cudap-why ()
  "Say what is wrong with the program."
  (interactive)
  (cudap--console "cuda why"))

;;;; Registration

(with-eval-after-load 'dap-mode
  (dap-register-debug-provider "cudap" #'cudap--dap-provider)
  (dap-register-debug-template "cudap: launch a program" (list :type "cudap" :request "launch"))
  (dap-register-debug-template "cudap: attach to a process" (list :type "cudap" :request "attach"))
  (dap-register-debug-template "cudap: open a core dump" (list :type "cudap" :request "launch" :core ""))
  (advice-add 'dap--on-event :around #'cudap--dap-on-event))

(with-eval-after-load 'dape
  (setf (alist-get 'cudap dape-configs)
        (list 'modes '(cuda-mode cuda-ts-mode c++-mode c++-ts-mode)
              'fn 'cudap--dape-config :type "cudap" :request "launch")))

(provide 'cudap)
;;; cudap.el ends here
