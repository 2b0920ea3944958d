// Shows a profile: its page, its problems and its hot lines.
import { basename } from "node:path";
import * as vscode from "vscode";
import type { Profile } from "./files";
import { hotLines } from "./lines";
import type { Marks } from "./marks";
import { withoutLinks } from "./text";

/** The page asks for the system's colour scheme, which need not be that of VS Code. */
function themed(html: string): string {
  const isDark = [vscode.ColorThemeKind.Dark, vscode.ColorThemeKind.HighContrast].includes(vscode.window.activeColorTheme.kind);
  return html.replace(/<style>.*?<\/style>/s, (style) => style.replaceAll("(prefers-color-scheme: dark)", isDark ? "all" : "not all"));
}

export class Report {
  private panel: vscode.WebviewPanel | undefined;
  private html = "";

  constructor(private readonly marks: Marks) {}

  async show({ html, summary }: Profile): Promise<void> {
    for (const { message } of summary.problems) void vscode.window.showWarningMessage(withoutLinks(message));
    this.marks.set(hotLines(summary.kernels));
    await this.marks.revealHottest(this.panel?.viewColumn === vscode.ViewColumn.One ? vscode.ViewColumn.Two : vscode.ViewColumn.One);
    const panel = (this.panel ??= this.create());
    panel.title = basename(summary.trace);
    this.html = html;
    panel.webview.html = themed(html);
    panel.reveal(undefined, true);
  }

  private create(): vscode.WebviewPanel {
    const place = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
    const panel = vscode.window.createWebviewPanel("cudap.profile", "Profile", place, { enableScripts: false, localResourceRoots: [], enableFindWidget: true });
    const listener = vscode.window.onDidChangeActiveColorTheme(() => (panel.webview.html = themed(this.html)));
    panel.onDidDispose(() => {
      this.panel = undefined;
      listener.dispose();
    });
    return panel;
  }
}
