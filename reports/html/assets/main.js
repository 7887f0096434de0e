showPage();
