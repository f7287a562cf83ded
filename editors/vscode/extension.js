// @ts-check
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

/** @param {import("vscode").ExtensionContext} context */
exports.activate = async (context) => {
  const server = { command: workspace.getConfiguration("dream").get("path", "dreamc"), args: ["lsp"] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "dream" }));
  const client = new LanguageClient("dream", "Dream", server, { documentSelector });
  context.subscriptions.push(client);
  await client.start();
};
